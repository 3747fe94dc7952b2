"""Reads a pool, or a Resize that repeats pixels, as one op."""

from typing import Any

import numpy as np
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
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.match import Match
from fusewright.optimizer.native.products import window_attributes

# The kernel sums a column of levels in 16 bits.
_MAX_AVERAGE_SIDE = 257
# For each way to place a pixel, the roundings under which whole factors simply repeat it.
_HALF_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil")
_REPEATING = {
    "asymmetric": ("floor",),
    "half_pixel": _HALF_ROUNDINGS,
    "pytorch_half_pixel": _HALF_ROUNDINGS,
}


def is_int8_pool(node: ir.Node) -> bool:
    is_pool = is_op(node, "MaxPool", "AveragePool", "GlobalAveragePool")
    return is_pool and all([activation_behind(node.inputs[0]), quantize_after(node)])


def read_pool(node: ir.Node) -> Match:
    """Raises NotLowerableError."""
    source = activation_behind(node.inputs[0])
    output = quantize_after(node)
    if source is None or output is None:
        raise DeclinedError("it is not between two uint8 tensors")
    quantize, grid = output
    nodes, inputs = [node, quantize], [source.levels]

    if is_op(node, "MaxPool"):
        if grid != source.grid:
            raise DeclinedError("its input and output are quantized differently")
        return Match(ops.MAX_POOL, nodes, inputs, _max_attributes(node))
    scaling = {
        "scale": source.grid.scale / grid.scale,
        "input_zero_point": source.grid.zero_point,
        "output_zero_point": grid.zero_point,
    }
    if is_op(node, "AveragePool"):
        return Match(ops.AVERAGE_POOL, nodes, inputs, scaling | _average_attributes(node))
    return Match(ops.GLOBAL_AVERAGE_POOL, nodes, inputs, scaling)


def read_float_mean(node: ir.Node) -> Match | None:
    """A GlobalAveragePool, or a ReduceMean that is one."""
    axes = attribute(node, "axes", constant_of(input_at(node, 1)))
    is_global = axes is not None and sorted(axis % 4 for axis in axes) == [2, 3]
    if is_op(node, "ReduceMean") and not (is_global and attribute(node, "keepdims", 1)):
        return None
    images = required_input(node, 0)
    op_type = ops.FLOAT_GLOBAL_AVERAGE_POOL + ops.TO_FLOAT
    return Match(op_type, [node], [images], {}) if images.dtype == ir.DataType.FLOAT else None


def read_resize(node: ir.Node) -> Match | None:
    roundings = _REPEATING.get(attribute(node, "coordinate_transformation_mode", "half_pixel"), ())
    is_nearest = attribute(node, "mode", "nearest") == "nearest" and "axes" not in node.attributes
    factors = _whole_factors(node) if is_nearest else None
    if factors is None or attribute(node, "nearest_mode", "round_prefer_floor") not in roundings:
        return None
    source, output = activation_behind(node.inputs[0]), quantize_after(node)
    if source and output and source.grid == output[1]:
        return Match(ops.REPEAT, [node, output[0]], [source.levels], {"factors": factors})
    images = required_input(node, 0)
    op_type = ops.REPEAT + (ops.TO_FLOAT if images.dtype == ir.DataType.FLOAT else "")
    return Match(op_type, [node], [images], {"factors": factors})


def _whole_factors(resize: ir.Node) -> list[int] | None:
    scales, sizes = constant_of(input_at(resize, 2)), constant_of(input_at(resize, 3))
    shape = required_input(resize, 0).shape
    stretches = attribute(resize, "keep_aspect_ratio_policy", "stretch") == "stretch"
    if sizes is not None and stretches and shape is not None and shape.is_static():
        scales = sizes / np.maximum(shape.numpy(), 1)
    if scales is None or scales.shape != (4,) or tuple(scales[:2]) != (1, 1):
        return None
    return (
        [int(scale) for scale in scales[2:]] if (scales % 1 == 0).all() and scales.all() else None
    )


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
