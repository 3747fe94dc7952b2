"""The nodes that a constant beyond float16's range can reach, whatever calibration saw.

In `Softmax(scores + (1 - mask) * -1e9)`, samples without padding show only zeros where a masked
row would be -inf in float16, and then NaN. So the graph decides. Left alone: a layer's weights,
bounds and divisors, whose effect any sample shows, and infinities, which both types hold.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.layers import LAYER_OPS
from fusewright.optimizer.graph.query import attribute, constant_of, is_op, subgraphs_of

_LARGEST = float(np.finfo(np.float16).max)
# A mask that only just fits overflows once a score or a second mask is added to it.
_LOWEST = -_LARGEST / 4
_LAYERS_AND_BOUNDS = (*LAYER_OPS, "Clip", "Max", "Min")
_SQUASHING = "Cos Erf Exp HardSigmoid Hardmax Log Shape Sigmoid Sign Sin Size Softmax Tanh"
_NORMALIZING = "Attention MultiHeadAttention InstanceNormalization LayerNormalization"
# They read large values, but hand none on.
_ENDS = frozenset(f"{_SQUASHING} {_NORMALIZING}".split())


def reached_by_large_constants(model: ir.Model) -> set[ir.Node]:
    """Of the main graph, up to and with the Softmax or other op that bounds the values."""
    reached: set[ir.Node] = set()
    large: set[ir.Value] = set()
    for node in model.graph:
        # A body may read any outer tensor, and return it as any result.
        inside = [inner for body in subgraphs_of(node) for inner in body.all_nodes()]
        operands = _large_operands(node, large)
        makes_one = _fills_with_one(node) or any(
            _fills_with_one(each) or _large_operands(each, large) for each in inside
        )
        if operands or makes_one:
            reached.add(node)
        if node.op_type not in _ENDS:
            large.update(
                result
                for result in node.outputs
                if makes_one or any(_hands_on(node, value, result) for value in operands)
            )
    return reached


def _large_operands(node: ir.Node, large: set[ir.Value]) -> list[ir.Value]:
    def is_large(index: int, value: ir.Value) -> bool:
        array = constant_of(value)
        if array is None:
            return value in large
        if is_op(node, *_LAYERS_AND_BOUNDS) or (is_op(node, "Div") and index == 1):
            return False
        # Other large integers are indices, such as the end of a Slice.
        is_number = array.dtype.kind == "f" or (
            array.dtype.kind == "i" and is_op(node, "Mul", "Where")
        )
        return is_number and _exceeds(array)

    return [v for index, v in enumerate(node.inputs) if v is not None and is_large(index, v)]


def _fills_with_one(node: ir.Node) -> bool:
    fill = attribute(node, "value") if is_op(node, "ConstantOfShape") else None
    return fill is not None and fill.dtype.is_floating_point() and _exceeds(fill.numpy())


def _exceeds(array: NDArray[Any]) -> bool:
    finite = np.isfinite(array)
    low, high = array.min(initial=0, where=finite), array.max(initial=0, where=finite)
    return float(low) < _LOWEST or float(high) > _LARGEST


def _hands_on(node: ir.Node, operand: ir.Value, result: ir.Value) -> bool:
    """A comparison's or an ArgMax's result has another type, and so has what an index selects."""
    if is_op(node, "Cast", "CastLike"):
        return result.dtype != ir.DataType.BOOL
    return operand.dtype == result.dtype or None in (operand.dtype, result.dtype)
