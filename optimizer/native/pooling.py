"""Reads DQ -> pool -> Q as one op on uint8."""

from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from optimizer.graph.query import attribute, is_op, sole_consumer
from optimizer.native import ops
from optimizer.native.products import window_attributes
from optimizer.native.quantized import QUANTIZE, NotLowerableError, activation_behind, grid_of


@dataclass(frozen=True)
class Pool:
    op_type: str
    input: ir.Value
    attributes: dict[str, Any]
    quantize: ir.Node


def is_pool(node: ir.Node) -> bool:
    return is_op(node, "MaxPool", "GlobalAveragePool")


def read_pool(node: ir.Node) -> Pool:
    """Raises NotLowerableError."""
    source = activation_behind(node.inputs[0])
    quantize = sole_consumer(node.outputs[0])
    grid = grid_of(quantize) if quantize is not None and is_op(quantize, QUANTIZE) else None
    if source is None or quantize is None or grid is None:
        raise NotLowerableError("its output stays in float")

    if is_op(node, "GlobalAveragePool"):
        scaling = {
            "scale": source.grid.scale / grid.scale,
            "input_zero_point": source.grid.zero_point,
            "output_zero_point": grid.zero_point,
        }
        return Pool(ops.GLOBAL_AVERAGE_POOL, source.levels, scaling, quantize)

    if grid != source.grid:
        raise NotLowerableError("its input and output are quantized differently")
    if any(indices.uses() or indices.is_graph_output() for indices in node.outputs[1:]):
        raise NotLowerableError("its indices are used")
    kernel = tuple(attribute(node, "kernel_shape"))
    window = {
        "kernel_shape": list(kernel),
        "ceil_mode": attribute(node, "ceil_mode", 0),
        **window_attributes(node, kernel),
    }
    return Pool(ops.MAX_POOL, source.levels, window, quantize)
