"""Weights to integers, with a scale per output channel."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from optimizer.calibration.moments import Floats, Moments
from optimizer.quantization.plan import MIN_SCALE

_BLOCK = 64


@dataclass(frozen=True)
class Width:
    """How many levels a channel's weights may reach: the largest, and their root mean square."""

    limit: int
    spread: float = math.inf


# Without VNNI, x86 kernels add two uint8 x int8 products in 16 bits. 2 * 255 * 64 still fits.
SAFE = Width(64)
# Our depthwise kernel adds exactly.
WIDE = Width(127)
# Our AVX2 kernel can then nearly always add 8 products in 16 bits, and is a fifth faster.
NARROW = Width(64, spread=12)


@dataclass(frozen=True)
class RoundedWeights:
    levels: NDArray[np.int8]
    """Shaped (groups, depth, channels per group)."""
    scales: Floats
    """Shaped (groups, 1, channels per group)."""

    def mean_error(self, matrix: Floats, mean_input: Floats) -> Floats:
        """How far the rounding moves each output channel, on average."""
        return np.ravel(mean_input[:, None, :] @ (self.levels * self.scales - matrix))


def round_to_nearest(matrix: Floats, width: Width = SAFE) -> RoundedWeights:
    scales = _scales(matrix, width)
    return RoundedWeights(np.rint(matrix / scales).astype(np.int8), scales)


def round_with_compensation(
    matrix: Floats, moments: Moments, width: Width = SAFE
) -> RoundedWeights:
    """Round one input's weights at a time, and let correlated inputs make up for its error.

    This minimizes the variance of the output's error, as GPTQ does; bias correction removes its
    mean. With covariance = L D L', the error of input j is fed to each input i < j as L[j, i].
    """
    if moments.covariance is None or not moments.rows:
        return round_to_nearest(matrix, width)
    scales = _scales(matrix, width)
    # The strongest inputs go first, while many others are left to compensate.
    order = np.argsort(np.diagonal(moments.covariance, axis1=1, axis2=2), axis=1, kind="stable")
    feedback = np.stack(
        [
            _feedback(covariance, inputs, moments.rows)
            for covariance, inputs in zip(moments.covariance, order, strict=True)
        ]
    )
    exact = np.take_along_axis(matrix / scales, order[:, :, None], axis=1)
    levels = np.empty(matrix.shape, np.int8)
    np.put_along_axis(
        levels, order[:, :, None], _round_backwards(exact, feedback, width.limit), axis=1
    )
    return RoundedWeights(levels, scales)


def _scales(matrix: Floats, width: Width) -> Floats:
    scales = np.abs(matrix).max(axis=1, keepdims=True) / width.limit
    if width.spread < math.inf:
        spreads = np.linalg.norm(matrix, axis=1, keepdims=True) / math.sqrt(matrix.shape[1])
        scales = np.maximum(scales, spreads / width.spread)
    return np.asarray(np.maximum(scales, MIN_SCALE), np.float32)


def _feedback(covariance: Floats, order: NDArray[np.intp], rows: int) -> Floats:
    depth = len(order)
    variances = np.maximum(np.diagonal(covariance)[order], 0)
    # The fewer rows an input, the more of its correlations are chance, and so the more damping.
    damping = 0.01 + 0.1 * min(depth / rows, 10)
    floor = 1e-4 * variances.mean() + damping * np.median(variances) + 1e-30
    damped = covariance[np.ix_(order, order)]
    np.fill_diagonal(damped, variances * (1 + 1e-3) + floor)
    try:
        lower = scipy.linalg.cholesky(damped, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return np.zeros_like(covariance)
    lower /= np.diagonal(lower).copy()
    return np.asarray(lower, np.float32)


def _round_backwards(exact: Floats, feedback: Floats, limit: int) -> Floats:
    levels, errors = np.empty_like(exact), np.zeros_like(exact)
    for end in range(exact.shape[1], 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        carried = feedback[:, end:, start:end].transpose(0, 2, 1) @ errors[:, end:]
        targets = exact[:, start:end] + carried
        within = np.ascontiguousarray(feedback[:, start:end, start:end].transpose(0, 2, 1))
        for row in range(end - 1, start - 1, -1):
            at = row - start
            nudge = within[:, at : at + 1, at + 1 :] @ errors[:, row + 1 : end]
            rounded = np.rint(targets[:, at] + nudge[:, 0])
            levels[:, row] = np.minimum(np.maximum(rounded, -limit), limit)
            errors[:, row] = exact[:, row] - levels[:, row]
    return levels
