"""Each native op as an ONNX local function: its definition, and its fallback without the library.

The bodies hold only ops that mean the same from opset 13 on, and that are exact on every CPU.
They round in the same places as the kernels, so the two agree bit for bit.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

import onnx
import onnx_ir as ir

from optimizer.graph.editor import Editor
from optimizer.graph.query import standard_opset
from optimizer.native import ops

# The first with function overloads, which give each list of steps its own body.
_MIN_IR_VERSION = 10

# Products of uint8 and int8 saturate on some CPUs, but those of uint8 and uint8 never do.
_UNSIGNED_WEIGHTS = """
    middle = Constant <value = int32 {128}> ()
    wide_weights = Cast <to = 6> (weights)
    shifted_weights = Add (wide_weights, middle)
    unsigned_weights = Cast <to = 2> (shifted_weights)
    weight_zero = Cast <to = 2> (middle)
    wide_input_zero = Constant <value_int: int = @input_zero_point> ()
    input_zero = Cast <to = 2> (wide_input_zero)
"""
_CONV_SUMS = """
    images = Transpose <perm = [0, 3, 1, 2]> (input)
    planes = ConvInteger <strides: ints = @strides, dilations: ints = @dilations,
        pads: ints = @pads, group: int = @group> (images, unsigned_weights, input_zero, weight_zero)
    sums = Transpose <perm = [0, 2, 3, 1]> (planes)
"""
_MATMUL_SUMS = """
    matrix = {} (unsigned_weights)
    sums = MatMulInteger (input, matrix, input_zero, weight_zero)
"""
_SCALED_SUMS = """
    float_sums = Cast <to = 1> (sums)
    scaled_sums = Mul (float_sums, scale)
    value0 = Add (scaled_sums, bias)
"""
# In a step, `$` stands for a prefix that keeps its names apart from those of other steps.
_STEPS = {
    "clip": """
        {after} = Clip ({before}, $low, $high)
    """,
    "add": """
        $levels = Cast <to = 1> (operand)
        $centred = Sub ($levels, $zero_point)
        $aligned = Mul ($centred, $scale)
        {after} = Add ({before}, $aligned)
    """,
    "leaky_relu": f"""
        $unit = Constant <value_float = {2.0**-ops.SLOPE_FRACTION_BITS:.30f}> ()
        $slope = Mul ($multiplier, $unit)
        $zero = Constant <value_float = 0.0> ()
        $negative = Less ({{before}}, $zero)
        $sloped = Mul ({{before}}, $slope)
        {{after}} = Where ($negative, $sloped, {{before}})
    """,
}
_TO_UINT8 = """
    rounded = Round ({})
    wide_output_zero = Constant <value_int: int = @output_zero_point> ()
    output_zero = Cast <to = 1> (wide_output_zero)
    levels = Add (rounded, output_zero)
    lowest = Constant <value_float = 0.0> ()
    highest = Constant <value_float = 255.0> ()
    saturated = Clip (levels, lowest, highest)
    output = Cast <to = 2> (saturated)
"""
_BODIES_WITHOUT_WEIGHTS = {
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
    + _TO_UINT8.format("mean"),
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
    + _TO_UINT8.format("mean"),
    ops.QUANTIZE: """
        step = Constant <value_float: float = @scale> ()
        wide_output_zero = Constant <value_int: int = @output_zero_point> ()
        output_zero = Cast <to = 2> (wide_output_zero)
        levels = QuantizeLinear (input, step, output_zero)
        output = Transpose <perm = [0, 2, 3, 1]> (levels)
    """,
}


def native_node(
    editor: Editor,
    op_type: str,
    inputs: Sequence[ir.Value],
    name: str,
    attributes: Mapping[str, Any],
    stands_for: str,
) -> ir.Node:
    """A native node that is in no graph yet, with its definition added to the editor's model."""
    model = editor.model
    attributes = {"abi": ops.ABI_VERSION, **attributes}
    definition = _definition(
        op_type,
        tuple(attributes.get("steps", "").split()),
        bool(attributes.get("transposed")),
        tuple(attributes),
        standard_opset(model),
    )
    identifier = (ops.DOMAIN, op_type, definition.overload)
    if identifier not in model.functions:
        model.functions[identifier] = ir.serde.deserialize_function(definition)
    model.opset_imports[ops.DOMAIN] = ops.DOMAIN_VERSION
    model.ir_version = max(model.ir_version, _MIN_IR_VERSION)

    node = editor.node(
        op_type, inputs, name, attributes, domain=ops.DOMAIN, overload=definition.overload
    )
    node.name = name
    node.outputs[0].dtype = (
        ir.DataType.FLOAT if op_type.endswith(ops.TO_FLOAT) else ir.DataType.UINT8
    )
    node.metadata_props[ops.FUSED_OPS_KEY] = stands_for
    return node


@cache
def _definition(
    op_type: str, steps: tuple[str, ...], transposed: bool, attributes: tuple[str, ...], opset: int
) -> onnx.FunctionProto:
    if op_type in _BODIES_WITHOUT_WEIGHTS:
        inputs, body = "input", _BODIES_WITHOUT_WEIGHTS[op_type]
    else:
        inputs = "input, weights, scale, bias" + (", operand" if "add" in steps else "")
        body = "".join(_layer_body(op_type, steps, transposed))
    function = onnx.parser.parse_function(
        f'<domain: "{ops.DOMAIN}", opset_import: ["": {opset}]>'
        f"{op_type} <{', '.join(attributes)}> ({inputs}) => (output) {{ {body} }}"
    )
    function.overload = "_".join(("transposed",) * transposed + steps)
    return function


def _layer_body(op_type: str, steps: Sequence[str], transposed: bool) -> Iterator[str]:
    yield _UNSIGNED_WEIGHTS
    if op_type.startswith(ops.CONV):
        yield _CONV_SUMS
    else:
        yield _MATMUL_SUMS.format("Transpose" if transposed else "Identity")
    yield _SCALED_SUMS
    if steps:
        yield "arguments = Constant <value_floats: floats = @step_arguments> ()\n"
    positions = count()
    for index, kind in enumerate(steps):
        prefix = f"step{index}_"
        for name in ops.STEP_ARGUMENTS[kind]:
            yield f"{prefix}{name}_at = Constant <value_int = {next(positions)}> ()\n"
            yield f"{prefix}{name} = Gather (arguments, {prefix}{name}_at)\n"
        text = _STEPS[kind].format(before=f"value{index}", after=f"value{index + 1}")
        yield text.replace("$", prefix)
    last = f"value{len(steps)}"
    yield (
        f"output = Identity ({last})" if op_type.endswith(ops.TO_FLOAT) else _TO_UINT8.format(last)
    )
