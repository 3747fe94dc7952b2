"""Ops that work on each row by itself, where a row is a vector along the last axis."""

import onnx_ir as ir

from fusewright.optimizer.graph.query import attribute, constant_shape, is_constant, is_op
from fusewright.optimizer.graph.shapes import Shapes

_ELEMENTWISE = ("Add", "Div", "Erf", "Gelu", "Mul", "Relu", "Sigmoid", "Sub", "Tanh")


def computed_inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs if value is not None and not is_constant(value)]


def is_row_wise(node: ir.Node, shapes: Shapes, rank: int) -> bool:
    """It has one output, and all that it reads has this rank or is the same for every row."""
    computed = computed_inputs(node)
    if len(node.outputs) != 1 or {shapes.rank(value) for value in computed} != {rank}:
        return False
    constant_ranks = [len(shape) for shape in map(constant_shape, node.inputs) if shape is not None]
    if is_op(node, "MatMul"):
        return computed == [node.inputs[0]] and constant_ranks == [2]
    is_norm = is_op(node, "LayerNormalization") and attribute(node, "axis", -1) == -1
    return (is_norm or is_op(node, *_ELEMENTWISE)) and max(constant_ranks, default=0) <= 1
