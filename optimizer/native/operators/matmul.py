"""Int8MatMul and Float32MatMul: a Gemm or MatMul with constant weights, and its epilogue."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.layers import Dense, is_int8_layer
from fusewright.optimizer.graph.qdq import weights_behind
from fusewright.optimizer.graph.query import attribute, constant_of, is_op
from fusewright.optimizer.native.native_op import Body, Context, Match, NativeOp, Usage
from fusewright.optimizer.native.products import (
    INPUT_ZERO,
    bias_of,
    int8_input,
    integer_body,
    match_int8,
    match_product,
)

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


def _is_float_product(node: ir.Node) -> bool:
    weights = constant_of(node.inputs[1]) if is_op(node, *Dense.op_types) else None
    return weights is not None and weights.ndim == 2 and weights.dtype == np.float32


def _match_float(node: ir.Node, context: Context) -> Match:
    layer = Dense(node)
    if attribute(node, "transA", 0) or not layer.weights.size:
        raise DeclinedError("its input is transposed, or its weights are empty")
    declare(layer.input, ir.DataType.FLOAT)
    attributes = {
        "transposed": 1 - layer.output_axis,
        "algorithm": context.algorithms.for_floats(layer.name),
    }
    constants = {"weights": layer.weights}
    product = Match([node], [layer.input], attributes, node.op_type, constants=constants)
    scale = np.full(layer.channels, layer.alpha, np.float64)
    return match_product(product, scale, bias_of(layer, layer.channels), context)


def _float_body(usage: Usage) -> Body:
    if usage.attributes["transposed"]:
        return Body("matrix = Transpose (weights)  unscaled = MatMul (input, matrix)", "transposed")
    return Body("unscaled = MatMul (input, weights)")


def _exact_sums(node: ir.Node, levels: NDArray[Any]) -> NDArray[Any]:
    centred = levels.astype(np.float64) - attribute(node, "input_zero_point")
    return times_weights(centred, node)


def times_weights(rows: NDArray[np.float64], node: ir.Node) -> NDArray[Any]:
    weights = np.asarray(constant_of(node.inputs[1]), np.float64)
    return rows @ (weights.T if attribute(node, "transposed") else weights)


INT8 = NativeOp(
    "Int8MatMul",
    lambda usage: integer_body(usage, INPUT_ZERO + _SUMS),
    lambda node: is_op(node, *Dense.op_types) and is_int8_layer(node),
    _match,
    inputs=("input", "weights"),
    is_layer=True,
    is_row_wise=True,
    exact_sums=_exact_sums,
)
FLOAT32 = NativeOp(
    "Float32MatMul",
    _float_body,
    _is_float_product,
    _match_float,
    inputs=("input", "weights"),
    is_layer=True,
    is_row_wise=True,
    is_exact=False,
    only_in_int16=True,
)
