"""Int8MatMul: a Gemm or MatMul of uint8 rows and int8 weights, and its epilogue."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.layers import Dense, is_int8_layer
from fusewright.optimizer.graph.qdq import weights_behind
from fusewright.optimizer.graph.query import attribute, constant_of, is_op
from fusewright.optimizer.native.native_op import Context, Match, NativeOp
from fusewright.optimizer.native.products import INPUT_ZERO, int8_input, integer_body, match_int8

_SUMS = """
    sums = MatMulInteger (input, unsigned_weights, input_zero, weight_zero)
    unscaled = Cast <to = 1> (sums)
"""


def _match(node: ir.Node, context: Context) -> Match:
    layer = Dense(node)
    source = int8_input(layer)
    if attribute(node, "transA", 0):
        raise DeclinedError("its input is transposed")
    weights = weights_behind(layer.weights_value, 2, layer.output_axis)
    return match_int8(layer, source, weights, {"transposed": 1 - layer.output_axis}, context)


def _exact_sums(node: ir.Node, levels: NDArray[Any]) -> NDArray[Any]:
    centred = levels.astype(np.float64) - attribute(node, "input_zero_point")
    return times_weights(centred, node)


def times_weights(rows: NDArray[np.float64], node: ir.Node) -> NDArray[Any]:
    weights = np.asarray(constant_of(node.inputs[1]), np.float64)
    return rows @ (weights.T if attribute(node, "transposed") else weights)


OP = NativeOp(
    "Int8MatMul",
    lambda usage: integer_body(usage, INPUT_ZERO + _SUMS),
    lambda node: is_op(node, *Dense.op_types) and is_int8_layer(node),
    _match,
    inputs=("input", "weights"),
    is_layer=True,
    exact_sums=_exact_sums,
)
