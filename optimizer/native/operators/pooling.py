"""The pools, on channels-last images. All but one lie between two uint8 tensors."""

from typing import Any

import onnx_ir as ir

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.qdq import activation_behind, quantize_after
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    is_op,
    is_unused,
    required_input,
)
from fusewright.optimizer.native.epilogue_body import TO_UINT8
from fusewright.optimizer.native.native_op import Context, Match, NativeOp
from fusewright.optimizer.native.windows import window_attributes

# The kernel sums a column of levels in 16 bits.
_MAX_AVERAGE_SIDE = 257
_MAX = """
    images = Transpose <perm = [0, 3, 1, 2]> (input)
    pooled = MaxPool <kernel_shape: ints = @kernel_shape, strides: ints = @strides,
        dilations: ints = @dilations, pads: ints = @pads, ceil_mode: int = @ceil_mode> (images)
    output = Transpose <perm = [0, 2, 3, 1]> (pooled)
"""
# Each channel becomes an image of its own, and is convolved with ones.
_AVERAGE = """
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
""" + TO_UINT8.format("mean")
_GLOBAL_AVERAGE = """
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
""" + TO_UINT8.format("mean")
_FLOAT_GLOBAL_AVERAGE = """
    images = Transpose <perm = [0, 3, 1, 2]> (input)
    pooled = GlobalAveragePool (images)
    output = Transpose <perm = [0, 2, 3, 1]> (pooled)
"""


def _int8_pool(op_type: str, body: str) -> NativeOp:
    def starts_at(node: ir.Node) -> bool:
        return is_op(node, op_type) and all(
            [activation_behind(node.inputs[0]), quantize_after(node)]
        )

    return NativeOp(f"Int8{op_type}", body, starts_at, _match_int8, on_images=True)


def _match_int8(node: ir.Node, context: Context) -> Match:
    source = activation_behind(node.inputs[0])
    output = quantize_after(node)
    if source is None or output is None:
        raise DeclinedError("it is not between two uint8 tensors")
    quantize, grid = output
    nodes, inputs = [node, quantize], [source.levels]

    if is_op(node, "MaxPool"):
        if grid != source.grid:
            raise DeclinedError("its input and output are quantized differently")
        return Match(nodes, inputs, _max_attributes(node))
    scaling = {
        "scale": source.grid.scale / grid.scale,
        "input_zero_point": source.grid.zero_point,
        "output_zero_point": grid.zero_point,
    }
    if is_op(node, "AveragePool"):
        return Match(nodes, inputs, scaling | _average_attributes(node))
    return Match(nodes, inputs, scaling)


def _match_float_mean(node: ir.Node, context: Context) -> Match | None:
    """A GlobalAveragePool, or a ReduceMean that is one."""
    axes = attribute(node, "axes", constant_of(input_at(node, 1)))
    is_global = axes is not None and sorted(axis % 4 for axis in axes) == [2, 3]
    if is_op(node, "ReduceMean") and not (is_global and attribute(node, "keepdims", 1)):
        return None
    images = required_input(node, 0)
    return Match([node], [images], {}, to_float=True) if images.dtype == ir.DataType.FLOAT else None


def _max_attributes(node: ir.Node) -> dict[str, Any]:
    if not all(map(is_unused, node.outputs[1:])):
        raise DeclinedError("its indices are used")
    return _window(node) | {"ceil_mode": attribute(node, "ceil_mode", 0)}


def _average_attributes(node: ir.Node) -> dict[str, Any]:
    if attribute(node, "ceil_mode", 0):
        raise DeclinedError("it rounds its output's size up")
    if max(attribute(node, "kernel_shape")) > _MAX_AVERAGE_SIDE:
        raise DeclinedError(f"its window is over {_MAX_AVERAGE_SIDE} pixels long")
    return _window(node) | {"count_include_pad": attribute(node, "count_include_pad", 0)}


def _window(node: ir.Node) -> dict[str, Any]:
    kernel = tuple(attribute(node, "kernel_shape"))
    return {"kernel_shape": list(kernel), **window_attributes(node, kernel)}


OPS = (
    _int8_pool("MaxPool", _MAX),
    _int8_pool("AveragePool", _AVERAGE),
    _int8_pool("GlobalAveragePool", _GLOBAL_AVERAGE),
    NativeOp(
        "Float32GlobalAveragePool",
        _FLOAT_GLOBAL_AVERAGE,
        lambda node: is_op(node, "GlobalAveragePool", "ReduceMean"),
        _match_float_mean,
        on_images=True,
        is_exact=False,
    ),
)
