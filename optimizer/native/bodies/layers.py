"""From a layer's inputs to its `unscaled` sums, in float."""

from fusewright.optimizer.graph.query import REDUCE_AXES_AS_INPUT_SINCE
from fusewright.optimizer.native import ops

# Products of uint8 and int8 saturate on some CPUs, but those of uint8 and uint8 never do.
_UNSIGNED_WEIGHTS = """
    middle = Constant <value = int32 {128}> ()
    shifted_weights = Add (wide_weights, middle)
    unsigned_weights = Cast <to = 2> (shifted_weights)
    weight_zero = Cast <to = 2> (middle)
"""
_INPUT_ZERO = """
    wide_input_zero = Constant <value_int: int = @input_zero_point> ()
    input_zero = Cast <to = 2> (wide_input_zero)
"""
_WINDOW = """<strides: ints = @strides, dilations: ints = @dilations, pads: ints = @pads,
    group: int = @group>"""
_CONV = f"""
    images = Transpose <perm = [0, 3, 1, 2]> (input)
    planes = ConvInteger {_WINDOW} (images, unsigned_weights, input_zero, weight_zero)
    sums = Transpose <perm = [0, 2, 3, 1]> (planes)
    unscaled = Cast <to = 1> (sums)
"""
_FLOAT_CONV = f"""
    images = Transpose <perm = [0, 3, 1, 2]> (input)
    planes = Conv {_WINDOW} (images, weights)
    unscaled = Transpose <perm = [0, 2, 3, 1]> (planes)
"""
_MATMUL = """
    sums = MatMulInteger (input, unsigned_weights, input_zero, weight_zero)
    unscaled = Cast <to = 1> (sums)
"""
_DYNAMIC_MATMUL = f"""
    zero = Constant <value_float = 0.0> ()
    one = Constant <value_float = 1.0> ()
    top = Constant <value_float = 255.0> ()
    smallest_scale = Constant <value_float = {ops.SMALLEST_ROW_SCALE!r}> ()
    last_axis = Constant <value_ints = [-1]> ()
    shifted = Sub (input, input_shift)
    even = Mul (shifted, input_factor)
    least = ReduceMin ALONG_ROWS
    most = ReduceMax ALONG_ROWS
    low = Min (least, zero)
    high = Max (most, zero)
    span = Sub (high, low)
    step = Div (span, top)
    row_scale = Max (step, smallest_scale)
    inverse = Div (one, row_scale)
    below = Neg (low)
    steps_below = Mul (below, inverse)
    whole_steps_below = Round (steps_below)
    row_zero = Clip (whole_steps_below, zero, top)
    row_steps = Mul (even, inverse)
    whole_steps = Round (row_steps)
    unbounded_levels = Add (whole_steps, row_zero)
    bounded_levels = Clip (unbounded_levels, zero, top)
    row_levels = Cast <to = 2> (bounded_levels)

    no_offset = Cast <to = 2> (zero)
    raw_sums = MatMulInteger (row_levels, unsigned_weights, no_offset, weight_zero)
    first_axis = Constant <value_ints = [0]> ()
    totals = ReduceSum <keepdims = 0> (wide_weights, first_axis)
    wide_row_zero = Cast <to = 6> (row_zero)
    offsets = Mul (wide_row_zero, totals)
    sums = Sub (raw_sums, offsets)
    float_sums = Cast <to = 1> (sums)
    unscaled = Mul (float_sums, row_scale)
"""

# The inputs ahead of the epilogue's scale and bias.
LAYER_INPUTS = {
    ops.CONV: "input, weights",
    ops.FLOAT_CONV: "input, weights",
    ops.MATMUL: "input, weights",
    ops.DYNAMIC_MATMUL: "input, weights, input_shift, input_factor",
    ops.ELEMENTWISE: "input",
}


def layer_body(op: str, transposed: bool, opset: int) -> str:
    if op == ops.ELEMENTWISE:
        return "unscaled = Cast <to = 1> (input)"
    if op == ops.FLOAT_CONV:
        return _FLOAT_CONV
    matrix = f"matrix = {'Transpose' if transposed else 'Identity'} (weights)"
    weights = f"{matrix}  wide_weights = Cast <to = 6> (matrix) {_UNSIGNED_WEIGHTS}"
    if op == ops.DYNAMIC_MATMUL:
        along = (
            "(even, last_axis)" if opset >= REDUCE_AXES_AS_INPUT_SINCE else "<axes = [-1]> (even)"
        )
        return weights + _DYNAMIC_MATMUL.replace("ALONG_ROWS", along)
    return weights + _INPUT_ZERO + (_CONV if op == ops.CONV else _MATMUL)
