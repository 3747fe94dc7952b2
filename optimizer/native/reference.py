"""A layer's integer sums in NumPy, which shares no code with the kernels or the runtime."""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from optimizer.graph.query import attribute
from optimizer.native import ops


def exact_sums(node: ir.Node, levels: NDArray[np.uint8], weights: NDArray[np.int8]) -> NDArray[Any]:
    """In float64, which holds every int32 exactly and, unlike int64, is multiplied by BLAS."""
    centred = levels.astype(np.float64) - attribute(node, "input_zero_point")
    if ops.base_op(node) == ops.MATMUL:
        matrix = weights.T if attribute(node, "transposed") else weights
        return np.asarray(centred @ matrix.astype(np.float64))

    top, left, bottom, right = attribute(node, "pads")
    padded = np.pad(centred, [(0, 0), (top, bottom), (left, right), (0, 0)])
    groups = attribute(node, "group")
    pairs = zip(np.split(padded, groups, axis=3), np.split(weights, groups), strict=True)
    return np.concatenate([_convolve(node, images, filters) for images, filters in pairs], axis=3)


def _convolve(node: ir.Node, images: NDArray[Any], filters: NDArray[np.int8]) -> NDArray[Any]:
    """One matrix product for each tap of the window, which needs little memory."""
    stride_y, stride_x = attribute(node, "strides")
    dilation_y, dilation_x = attribute(node, "dilations")
    height, width = filters.shape[2:]
    span = ((height - 1) * dilation_y + 1, (width - 1) * dilation_x + 1)
    windows = np.lib.stride_tricks.sliding_window_view(images, span, axis=(1, 2))
    taps = windows[:, ::stride_y, ::stride_x, :, ::dilation_y, ::dilation_x]
    sums = np.zeros((*taps.shape[:3], len(filters)))
    for y, x in np.ndindex(height, width):
        sums += np.tensordot(taps[..., y, x], filters[..., y, x].astype(np.float64), axes=(3, 1))
    return sums
