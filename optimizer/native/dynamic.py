"""Reads DynamicQuantizeLinear -> MatMulInteger -> Cast -> Mul as one product.

A pointwise ConvInteger may stand for the MatMulInteger, and then a row is a pixel.

The kernel gives each row a scale of its own where this form has one for the tensor. That costs it
nothing, is more accurate, and keeps a row's answer from depending on the rest of its batch.
"""

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.qdq import centred_weights
from fusewright.optimizer.graph.query import (
    constant_of,
    input_at,
    is_op,
    is_pointwise_conv,
    made_by,
    other_input,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.products import Product, by_channel, check_depth

_ODD_SCALING = "its sums are not simply scaled back to float"


def is_dynamic_layer(node: ir.Node) -> bool:
    is_product = is_op(node, "MatMulInteger", "ConvInteger")
    return is_product and made_by(node.inputs[0], "DynamicQuantizeLinear") is not None


def read_dynamic_product(node: ir.Node) -> Product:
    """Raises NotLowerableError."""
    quantize = made_by(node.inputs[0], "DynamicQuantizeLinear")
    weights, on_images = _weights(node), is_op(node, "ConvInteger")
    depth, channels = weights.shape
    check_depth(depth)
    cast = sole_consumer(node.outputs[0])
    scaling = sole_consumer(cast.outputs[0]) if cast and is_op(cast, "Cast") else None
    if quantize is None or cast is None or scaling is None or not is_op(scaling, "Mul"):
        raise DeclinedError(_ODD_SCALING)
    both = made_by(other_input(scaling, cast.outputs[0]), "Mul")
    if both is None or quantize.outputs[1] not in both.inputs:
        raise DeclinedError(_ODD_SCALING)
    scales = by_channel(other_input(both, quantize.outputs[1]), channels, on_images)
    if scales is None or input_at(node, 2) is not quantize.outputs[2]:
        raise DeclinedError(_ODD_SCALING)

    rows, factor = _peeled(required_input(quantize, 0), "Mul", np.ones(depth), on_images)
    rows, shift = _peeled(rows, "Sub", np.zeros(depth), on_images)
    declare(rows, ir.DataType.FLOAT)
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
    """Shaped [depth, channels]."""
    levels = constant_of(node.inputs[1])
    zero_point = constant_of(node.inputs[3]) if input_at(node, 3) else np.zeros((), np.int8)
    if levels is not None and is_op(node, "ConvInteger"):
        if not is_pointwise_conv(node, levels.shape):
            raise DeclinedError("its scale is found as it runs, and its window is not 1x1")
        levels = levels[:, :, 0, 0].T
    if levels is None or zero_point is None or levels.ndim != 2 or not levels.size:
        raise DeclinedError("its weights are not a constant matrix")
    return centred_weights(levels, zero_point)


def _peeled(
    value: ir.Value, op_type: str, neutral: NDArray[np.float64], on_images: bool
) -> tuple[ir.Value, NDArray[np.float32]]:
    """The value ahead of an op with a constant for each channel, and that constant."""
    if node := made_by(value, op_type):
        source = required_input(node, 0)
        constant = by_channel(node.inputs[1], len(neutral), on_images)
        if constant is not None and _has_channels(source, len(neutral), on_images):
            return source, constant.astype(np.float32)
    return value, neutral.astype(np.float32)


def _has_channels(value: ir.Value, channels: int, on_images: bool) -> bool:
    """If not, the constant is what widens it, or gives it its first axis."""
    shape = list(value.shape or ())
    if on_images:
        return len(shape) == 4 and shape[1] == channels
    return len(shape) > 0 and shape[-1] == channels
