"""Reads DQ -> pool -> Q as one op on uint8."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from optimizer.graph.query import attribute, is_op
from optimizer.native import ops
from optimizer.native.products import window_attributes
from optimizer.native.quantized import NotLowerableError, activation_behind, quantize_after


@dataclass(frozen=True)
class Pool:
    op_type: str
    input: ir.Value
    attributes: dict[str, Any]
    quantize: ir.Node


def is_int8_pool(node: ir.Node) -> bool:
    is_pool = is_op(node, "MaxPool", "AveragePool", "GlobalAveragePool")
    return is_pool and quantize_after(node) is not None


def read_pool(node: ir.Node) -> Pool:
    """Raises NotLowerableError."""
    source = activation_behind(node.inputs[0])
    output = quantize_after(node)
    if source is None or output is None:
        raise NotLowerableError("it is not between two uint8 tensors")
    quantize, grid = output

    if is_op(node, "MaxPool"):
        if grid != source.grid:
            raise NotLowerableError("its input and output are quantized differently")
        return Pool(ops.MAX_POOL, source.levels, _max_attributes(node), quantize)
    scaling = {
        "scale": source.grid.scale / grid.scale,
        "input_zero_point": source.grid.zero_point,
        "output_zero_point": grid.zero_point,
    }
    if is_op(node, "AveragePool"):
        return Pool(ops.AVERAGE_POOL, source.levels, scaling | _average_attributes(node), quantize)
    return Pool(ops.GLOBAL_AVERAGE_POOL, source.levels, scaling, quantize)


def _max_attributes(node: ir.Node) -> dict[str, Any]:
    if any(indices.uses() or indices.is_graph_output() for indices in node.outputs[1:]):
        raise NotLowerableError("its indices are used")
    return _window(node) | {"ceil_mode": attribute(node, "ceil_mode", 0)}


def _average_attributes(node: ir.Node) -> dict[str, Any]:
    if attribute(node, "ceil_mode", 0):
        raise NotLowerableError("it rounds its output's size up")
    return _window(node) | {"count_include_pad": attribute(node, "count_include_pad", 0)}


def _window(node: ir.Node) -> dict[str, Any]:
    kernel = tuple(attribute(node, "kernel_shape"))
    return {"kernel_shape": list(kernel), **window_attributes(node, kernel)}
