"""The ops that take images and nothing else."""

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.bodies.epilogue import TO_UINT8

IMAGE_BODIES = {
    ops.MAX_POOL: """
        images = Transpose <perm = [0, 3, 1, 2]> (input)
        pooled = MaxPool <kernel_shape: ints = @kernel_shape, strides: ints = @strides,
            dilations: ints = @dilations, pads: ints = @pads, ceil_mode: int = @ceil_mode> (images)
        output = Transpose <perm = [0, 2, 3, 1]> (pooled)
    """,
    # Each channel becomes an image of its own, and is convolved with ones.
    ops.AVERAGE_POOL: """
        images = Transpose <perm = [0, 3, 1, 2]> (input)
        shape = Shape (images)
        leading = Constant <value_ints = [0, 1]> ()
        trailing = Constant <value_ints = [2, 3]> ()
        size = Gather (shape, trailing)
        many = Constant <value_ints = [-1, 1]> ()
        single = Constant <value_ints = [1, 1]> ()
        planes_shape = Concat <axis = 0> (many, size)
        planes = Reshape (images, planes_shape)
        kernel = Constant <value_ints: ints = @kernel_shape> ()
        window_shape = Concat <axis = 0> (single, kernel)
        window = ConstantOfShape <value = uint8[1] {1}> (window_shape)
        wide_input_zero = Constant <value_int: int = @input_zero_point> ()
        input_zero = Cast <to = 2> (wide_input_zero)
        sums = ConvInteger <strides: ints = @strides, dilations: ints = @dilations,
            pads: ints = @pads> (planes, window, input_zero)

        plane_shape = Concat <axis = 0> (single, size)
        inside = ConstantOfShape <value = uint8[1] {1}> (plane_shape)
        terms = ConvInteger <strides: ints = @strides, dilations: ints = @dilations,
            pads: ints = @pads> (inside, window)
        wide_terms = Cast <to = 7> (terms)
        area = ReduceProd (kernel)
        counts_padding = Constant <value_int: int = @count_include_pad> ()
        counted_area = Mul (area, counts_padding)
        one = Constant <value_int = 1> ()
        divisor = Max (wide_terms, counted_area, one)
        float_divisor = Cast <to = 1> (divisor)
        whole_scale = Constant <value_float: float = @scale> ()
        pixel_scale = Div (whole_scale, float_divisor)
        float_sums = Cast <to = 1> (sums)
        means = Mul (float_sums, pixel_scale)

        sums_shape = Shape (sums)
        pooled_size = Gather (sums_shape, trailing)
        batch_and_channels = Gather (shape, leading)
        pooled_shape = Concat <axis = 0> (batch_and_channels, pooled_size)
        pooled = Reshape (means, pooled_shape)
        mean = Transpose <perm = [0, 2, 3, 1]> (pooled)
    """
    + TO_UINT8.format("mean"),
    ops.GLOBAL_AVERAGE_POOL: """
        wide_input = Cast <to = 7> (input)
        input_zero = Constant <value_int: int = @input_zero_point> ()
        centred = Sub (wide_input, input_zero)
        axes = Constant <value_ints = [1, 2]> ()
        sums = ReduceSum (centred, axes)
        shape = Shape (input)
        sizes = Gather (shape, axes)
        pixels = ReduceProd (sizes)
        float_pixels = Cast <to = 1> (pixels)
        whole_scale = Constant <value_float: float = @scale> ()
        pixel_scale = Div (whole_scale, float_pixels)
        float_sums = Cast <to = 1> (sums)
        mean = Mul (float_sums, pixel_scale)
    """
    + TO_UINT8.format("mean"),
    ops.FLOAT_GLOBAL_AVERAGE_POOL: """
        images = Transpose <perm = [0, 3, 1, 2]> (input)
        pooled = GlobalAveragePool (images)
        output = Transpose <perm = [0, 2, 3, 1]> (pooled)
    """,
    ops.REPEAT: """
        one = Constant <value_ints = [1]> ()
        factors = Constant <value_ints: ints = @factors> ()
        whole_scales = Concat <axis = 0> (one, factors, one)
        scales = Cast <to = 1> (whole_scales)
        output = Resize <mode = "nearest", coordinate_transformation_mode = "half_pixel",
            nearest_mode = "round_prefer_floor"> (input, , scales)
    """,
    ops.QUANTIZE: """
        step = Constant <value_float: float = @scale> ()
        wide_output_zero = Constant <value_int: int = @output_zero_point> ()
        output_zero = Cast <to = 2> (wide_output_zero)
        levels = QuantizeLinear (input, step, output_zero)
        output = Transpose <perm = [0, 2, 3, 1]> (levels)
    """,
}
