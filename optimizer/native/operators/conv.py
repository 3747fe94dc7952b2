"""Int8Conv and Float32Conv: a 2-D Conv and its epilogue, on channels-last images."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.inference import declare
from fusewright.optimizer.graph.layers import Convolution, is_int8_layer
from fusewright.optimizer.graph.qdq import weights_behind
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    is_op,
    made_by,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.native_op import Context, Match, NativeOp
from fusewright.optimizer.native.products import (
    INPUT_ZERO,
    bias_of,
    int8_input,
    integer_body,
    match_int8,
    match_product,
)
from fusewright.optimizer.native.windows import window_attributes

# So many products of 255 and 128 stay below 2^24.
_EXACT_IN_FLOAT32 = 512
_WINDOW = """<strides: ints = @strides, dilations: ints = @dilations, pads: ints = @pads,
    group: int = @group>"""
_INT8_SUMS = f"""
    images = Transpose <perm = [0, 3, 1, 2]> (input)
    planes = ConvInteger {_WINDOW} (images, unsigned_weights, input_zero, weight_zero)
    sums = Transpose <perm = [0, 2, 3, 1]> (planes)
    unscaled = Cast <to = 1> (sums)
"""
_FLOAT_BODY = f"""
    images = Transpose <perm = [0, 3, 1, 2]> (input)
    planes = Conv {_WINDOW} (images, weights)
    unscaled = Transpose <perm = [0, 2, 3, 1]> (planes)
"""


def _match_int8(node: ir.Node, context: Context) -> Match:
    layer = Convolution(node)
    source, weights = int8_input(layer), weights_behind(layer.weights_value, 4, layer.output_axis)
    attributes = _attributes(layer, weights.levels)
    if layer.name in context.algorithms.byte_winograd:
        match = match_int8(layer, source, weights, attributes, context)
        return replace(match, op_name=ops.BYTE_WINOGRAD_CONV)
    algorithm = ops.WINOGRAD if layer.name in context.algorithms.winograd else ops.DIRECT
    return match_int8(layer, source, weights, attributes | {"algorithm": algorithm}, context)


def _is_float_conv(node: ir.Node) -> bool:
    weights = constant_of(node.inputs[1]) if is_op(node, "Conv") else None
    return weights is not None and weights.ndim == 4 and weights.dtype == np.float32


def _match_float(node: ir.Node, context: Context) -> Match:
    layer = Convolution(node)
    nodes, images, weights = [node], layer.input, layer.weights
    if not weights.size:
        raise DeclinedError("its weights are empty")
    # This only kept the runtime from quantizing the layer.
    if (barrier := made_by(images, "Max")) and len(barrier.inputs) == 1 and sole_consumer(images):
        nodes, images = [barrier, node], required_input(barrier, 0)
    declare(images, ir.DataType.FLOAT)
    bias, attributes = bias_of(layer, layer.channels), _attributes(layer, weights)
    attributes["algorithm"] = context.algorithms.for_floats(layer.name)
    product = Match(nodes, [images], attributes, "Conv", constants={"weights": weights})
    return match_product(product, np.ones(layer.channels), bias, context)


def _attributes(layer: Convolution, weights: NDArray[Any]) -> dict[str, Any]:
    return {"group": layer.groups, **window_attributes(layer.node, weights.shape[2:])}


def _exact_sums(node: ir.Node, levels: NDArray[Any]) -> NDArray[Any]:
    """One matrix product for each line of the window, which needs little memory."""
    filters = np.asarray(constant_of(node.inputs[1]))
    depth = filters.shape[1] * filters.shape[3]
    dtype = np.float32 if depth <= _EXACT_IN_FLOAT32 else np.float64
    centred = levels.astype(dtype) - attribute(node, "input_zero_point")
    top, left, bottom, right = attribute(node, "pads")
    images = np.pad(centred, [(0, 0), (top, bottom), (left, right), (0, 0)])
    stride_y, stride_x = attribute(node, "strides")
    dilation_y, dilation_x = attribute(node, "dilations")
    height, width = filters.shape[2:]
    span = ((height - 1) * dilation_y + 1, (width - 1) * dilation_x + 1)
    windows = np.lib.stride_tricks.sliding_window_view(images, span, axis=(1, 2))
    taps = windows[:, ::stride_y, ::stride_x, :, ::dilation_y, ::dilation_x]
    groups = attribute(node, "group")
    # Shaped (line, group, depth, channel). BLAS takes only contiguous matrices.
    by_line = filters.reshape(groups, -1, *filters.shape[1:]).transpose(3, 0, 2, 4, 1)
    matrices = np.ascontiguousarray(by_line, dtype).reshape(height, groups, depth, -1)
    sums = np.zeros((groups, math.prod(taps.shape[:3]), matrices.shape[-1]))
    for line, matrix in enumerate(matrices):
        sums += taps[..., line, :].reshape(-1, groups, depth).transpose(1, 0, 2) @ matrix
    return sums.transpose(1, 0, 2).reshape(*taps.shape[:3], len(filters))


INT8 = NativeOp(
    ops.CONV,
    lambda usage: integer_body(usage, INPUT_ZERO + _INT8_SUMS),
    lambda node: is_op(node, "Conv") and is_int8_layer(node),
    _match_int8,
    inputs=("input", "weights"),
    is_layer=True,
    exact_sums=_exact_sums,
)
FLOAT32 = NativeOp(
    "Float32Conv",
    _FLOAT_BODY,
    _is_float_conv,
    _match_float,
    inputs=("input", "weights"),
    is_layer=True,
    is_exact=False,
)
