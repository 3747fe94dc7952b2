"""DynamicMatMul: DynamicQuantizeLinear -> MatMulInteger -> Cast -> Mul as one product.

A pointwise ConvInteger may stand for the MatMulInteger, and then a row is a pixel.

The kernel gives each row a scale of its own where this form has one for the tensor. That costs it
nothing, is more accurate, and keeps a row's answer from depending on the rest of its batch.
"""

from typing import Any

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
from fusewright.optimizer.native.epilogue import by_channel
from fusewright.optimizer.native.native_op import (
    Body,
    Context,
    Match,
    NativeOp,
    Usage,
    along_last_axis,
)
from fusewright.optimizer.native.operators.matmul import times_weights
from fusewright.optimizer.native.products import check_depth, integer_body, match_product

_ODD_SCALING = "its sums are not simply scaled back to float"
# The scale of a row of zeros.
_SMALLEST_ROW_SCALE = 2.0**-100
_SUMS = f"""
    zero = Constant <value_float = 0.0> ()
    one = Constant <value_float = 1.0> ()
    top = Constant <value_float = 255.0> ()
    smallest_scale = Constant <value_float = {_SMALLEST_ROW_SCALE!r}> ()
    last_axis = Constant <value_ints = [-1]> ()
    shifted = Sub (input, input_shift)
    even = Mul (shifted, input_factor)
    least = ReduceMin ALONG_ROWS
    most = ReduceMax ALONG_ROWS
    low = Min (least, zero)
    high = Max (most, zero)
    span = Sub (high, low)
    step = Div (span, top)
    row_scale = Max (step, smallest_scale)
    inverse = Div (one, row_scale)
    below = Neg (low)
    steps_below = Mul (below, inverse)
    whole_steps_below = Round (steps_below)
    row_zero = Clip (whole_steps_below, zero, top)
    row_steps = Mul (even, inverse)
    whole_steps = Round (row_steps)
    unbounded_levels = Add (whole_steps, row_zero)
    bounded_levels = Clip (unbounded_levels, zero, top)
    row_levels = Cast <to = 2> (bounded_levels)

    no_offset = Cast <to = 2> (zero)
    raw_sums = MatMulInteger (row_levels, unsigned_weights, no_offset, weight_zero)
    first_axis = Constant <value_ints = [0]> ()
    totals = ReduceSum <keepdims = 0> (wide_weights, first_axis)
    wide_row_zero = Cast <to = 6> (row_zero)
    offsets = Mul (wide_row_zero, totals)
    sums = Sub (raw_sums, offsets)
    float_sums = Cast <to = 1> (sums)
    unscaled = Mul (float_sums, row_scale)
"""


def _body(usage: Usage) -> Body:
    along = along_last_axis(usage.opset, "even")
    return integer_body(usage, _SUMS.replace("ALONG_ROWS", along))


def _is_dynamic_layer(node: ir.Node) -> bool:
    is_product = is_op(node, "MatMulInteger", "ConvInteger")
    return is_product and made_by(node.inputs[0], "DynamicQuantizeLinear") is not None


def _match(node: ir.Node, context: Context) -> Match:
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
    constants: dict[str, NDArray[Any]] = {
        "weights": weights,
        "input_shift": shift,
        "input_factor": factor,
    }
    label = "Conv" if on_images else "MatMul"
    product = Match([node, cast, scaling], [rows], {"transposed": 0}, label, constants=constants)
    return match_product(product, scales, np.zeros(channels), context)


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


def _exact_sums(node: ir.Node, source: NDArray[Any]) -> NDArray[Any]:
    """Of each row's levels over its own range, less their zero point."""
    shift, factor = map(constant_of, node.inputs[2:4])
    rows = (source - shift) * factor
    low = np.minimum(rows.min(axis=-1, keepdims=True), 0)
    high = np.maximum(rows.max(axis=-1, keepdims=True), 0)
    inverse = 1 / np.maximum((high - low) / 255, np.float32(_SMALLEST_ROW_SCALE))
    zero_point = np.clip(np.rint(-low * inverse), 0, 255)
    centred = np.clip(np.rint(rows * inverse), -zero_point, 255 - zero_point)
    return times_weights(centred.astype(np.float64), node)


OP = NativeOp(
    ops.DYNAMIC_MATMUL,
    _body,
    _is_dynamic_layer,
    _match,
    inputs=("input", "weights", "input_shift", "input_factor"),
    is_layer=True,
    is_row_wise=True,
    exact_sums=_exact_sums,
)
