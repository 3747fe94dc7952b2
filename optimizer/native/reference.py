"""A layer's integer sums in NumPy, which shares no code with the kernels or the runtime."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.query import attribute, constant_of
from fusewright.optimizer.native import ops


def exact_sums(node: ir.Node, source: NDArray[Any]) -> NDArray[Any]:
    """In float64, which holds every int32 exactly and, unlike int64, is multiplied by BLAS."""
    weights = np.asarray(constant_of(node.inputs[1]))
    if ops.base_op(node) == ops.DYNAMIC_MATMUL:
        shift, factor = map(constant_of, node.inputs[2:4])
        centred = _centred_rows((source - shift) * factor)
    else:
        centred = source.astype(np.float64) - attribute(node, "input_zero_point")
    if ops.base_op(node) != ops.CONV:
        matrix = weights.T if attribute(node, "transposed") else weights
        return np.asarray(centred @ matrix.astype(np.float64))

    top, left, bottom, right = attribute(node, "pads")
    padded = np.pad(centred, [(0, 0), (top, bottom), (left, right), (0, 0)])
    return _convolve(node, padded, weights)


def _centred_rows(rows: NDArray[np.float32]) -> NDArray[np.float64]:
    """Each row's levels over its own range, less their zero point."""
    low = np.minimum(rows.min(axis=-1, keepdims=True), 0)
    high = np.maximum(rows.max(axis=-1, keepdims=True), 0)
    inverse = 1 / np.maximum((high - low) / 255, np.float32(ops.SMALLEST_ROW_SCALE))
    zero_point = np.clip(np.rint(-low * inverse), 0, 255)
    return np.asarray(np.clip(np.rint(rows * inverse), -zero_point, 255 - zero_point), np.float64)


def _convolve(node: ir.Node, images: NDArray[Any], filters: NDArray[np.int8]) -> NDArray[Any]:
    """One matrix product for each tap of the window, which needs little memory."""
    stride_y, stride_x = attribute(node, "strides")
    dilation_y, dilation_x = attribute(node, "dilations")
    height, width = filters.shape[2:]
    span = ((height - 1) * dilation_y + 1, (width - 1) * dilation_x + 1)
    windows = np.lib.stride_tricks.sliding_window_view(images, span, axis=(1, 2))
    taps = windows[:, ::stride_y, ::stride_x, :, ::dilation_y, ::dilation_x]
    groups, inputs = attribute(node, "group"), filters.shape[1]
    by_group = filters.reshape(groups, -1, inputs, height, width).astype(np.float64)
    sums = np.zeros((groups, by_group.shape[1], math.prod(taps.shape[:3])))
    for y, x in np.ndindex(height, width):
        sums += by_group[..., y, x] @ taps[..., y, x].reshape(-1, groups, inputs).transpose(1, 2, 0)
    return sums.reshape(len(filters), -1).T.reshape(*taps.shape[:3], len(filters))
