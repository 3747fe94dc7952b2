"""Reads DynamicQuantizeLinear -> MatMulInteger -> Cast -> Mul as one product.

The kernel gives each row a scale of its own where this form has one for the tensor. That costs it
nothing, is more accurate, and keeps a row's answer from depending on the rest of its batch.
"""

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from optimizer.graph.query import (
    constant_of,
    input_at,
    is_op,
    made_by,
    required_input,
    sole_consumer,
)
from optimizer.native import ops
from optimizer.native.products import Product, channel_constant, check_depth
from optimizer.native.quantized import NotLowerableError, centred_weights


def is_dynamic_layer(node: ir.Node) -> bool:
    return is_op(node, "MatMulInteger") and bool(made_by(node.inputs[0], "DynamicQuantizeLinear"))


def read_dynamic_product(node: ir.Node) -> Product:
    """Raises NotLowerableError."""
    quantize = made_by(node.inputs[0], "DynamicQuantizeLinear")
    weights = _weights(node)
    depth, channels = weights.shape
    check_depth(depth)
    cast = sole_consumer(node.outputs[0])
    scaling = sole_consumer(cast.outputs[0]) if cast and is_op(cast, "Cast") else None
    if quantize is None or cast is None or scaling is None or not is_op(scaling, "Mul"):
        raise NotLowerableError("its sums are not simply scaled back to float")
    scales = _weight_scales(_other(scaling, cast.outputs[0]), quantize.outputs[1], channels)
    if scales is None or input_at(node, 2) is not quantize.outputs[2]:
        raise NotLowerableError("its sums are not simply scaled back to float")

    rows, factor = _peeled(required_input(quantize, 0), "Mul", depth, 1.0)
    rows, shift = _peeled(rows, "Sub", depth, 0.0)
    rows.type = ir.TensorType(ir.DataType.FLOAT)
    return Product(
        ops.DYNAMIC_MATMUL,
        (node, cast, scaling),
        rows,
        {"weights": weights, "input_shift": shift, "input_factor": factor},
        scales,
        np.zeros(channels),
        {"transposed": 0},
    )


def _weights(node: ir.Node) -> NDArray[np.int8]:
    levels = constant_of(node.inputs[1])
    zero_point = constant_of(node.inputs[3]) if input_at(node, 3) else np.zeros((), np.int8)
    if levels is None or zero_point is None or levels.ndim != 2 or not levels.size:
        raise NotLowerableError("its weights are not a constant matrix")
    return centred_weights(levels, zero_point)


def _weight_scales(
    both: ir.Value, input_scale: ir.Value, channels: int
) -> NDArray[np.float64] | None:
    product = made_by(both, "Mul")
    if product is None or input_scale not in product.inputs:
        return None
    return channel_constant(_other(product, input_scale), channels, max_rank=1)


def _peeled(
    value: ir.Value, op_type: str, depth: int, neutral: float
) -> tuple[ir.Value, NDArray[np.float32]]:
    """The value ahead of an op with a constant for each channel, and that constant."""
    node = made_by(value, op_type)
    constant = constant_of(node.inputs[1]) if node else None
    if node is None or constant is None or constant.shape != (depth,):
        return value, np.full(depth, neutral, np.float32)
    shape = required_input(node, 0).shape
    if shape is None or not len(shape) or shape[-1] != depth or not np.isfinite(constant).all():
        return value, np.full(depth, neutral, np.float32)
    return required_input(node, 0), constant


def _other(node: ir.Node, value: ir.Value) -> ir.Value:
    return required_input(node, 1 if node.inputs[0] is value else 0)
