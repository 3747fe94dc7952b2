"""Weights to integers, with a scale per output channel or per block of its weights."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from fusewright.optimizer.calibration.moments import Moments
from fusewright.optimizer.graph.layers import Floats
from fusewright.optimizer.quantization.plan import MIN_SCALE

_BLOCK = 64
# With 16 levels, clipping the largest weight of a block often lowers the error of all.
_BLOCK_SHRINKS = (1.0, 0.94, 0.88, 0.82, 0.76)
_FEW_LEVELS = 16
# Rounding and its compensation add to a load, so scales aim at this share of the limit.
_LOAD_AIM = 0.96


@dataclass(frozen=True)
class Width:
    """How many levels a channel's weights may reach: the largest, and their root mean square."""

    limit: int
    spread: float = math.inf
    block: int = 0
    """The weights that share a scale. 0 stands for the whole channel."""
    signed: bool = False
    """A block's scale may be negative, so that its largest weight gets the extra level."""
    load: float = math.inf
    """The most that the magnitudes in a lane of a block add up to. See `_by_lane`."""

    @property
    def lowest(self) -> int:
        """Blocks have so few levels that the extra negative one counts."""
        return -self.limit - 1 if self.block else -self.limit


# Without VNNI, x86 kernels add two uint8 x int8 products in 16 bits. 2 * 255 * 64 still fits.
SAFE = Width(64)
# For kernels that add exactly, such as our depthwise one.
WIDE = Width(127)
# Our AVX2 kernel can then nearly always add 8 products in 16 bits, and is a fifth faster.
NARROW = Width(64, spread=12)


def six_bits(depth: int) -> Width:
    """Our kernels pack these into 6 bits, and on AVX2 add a whole block in 16 bits.

    For that, each lane must keep to the load that `IsBounded` in block_matrix.cc allows.
    """
    return Width(31, block=16 if depth % 32 else 32, signed=True, load=(2**15 - 1) // 127)


def four_bits(depth: int, blocks: Sequence[int], signed: bool = False) -> Width:
    block = next((block for block in blocks if depth % block == 0), depth)
    return Width(7, block=block, signed=signed)


@dataclass(frozen=True)
class RoundedWeights:
    levels: NDArray[np.int8]
    """Shaped (groups, depth, channels per group)."""
    scales: Floats
    """Shaped (groups, blocks, channels per group)."""

    def mean_error(self, matrix: Floats, mean_input: Floats) -> Floats:
        """How far the rounding moves each output channel, on average."""
        error = self.levels * _by_weight(self.scales, matrix)
        error -= matrix
        return np.ravel(mean_input[:, None, :] @ error)


def round_to_nearest(matrix: Floats, width: Width = SAFE) -> RoundedWeights:
    scales = _scales(matrix, width)
    levels = matrix / _by_weight(scales, matrix)
    np.rint(levels, out=levels).clip(width.lowest, width.limit, out=levels)
    return RoundedWeights(_within_load(levels.astype(np.int8), width), scales)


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
    # Errors travel between blocks, so they are counted in one unit for the whole channel.
    unit = np.abs(scales).max(axis=1, keepdims=True) if scales.shape[1] > 1 else scales
    by_span = (*order.shape, matrix.shape[2])
    spans = np.arange(len(order))[:, None]
    exact = (matrix / unit).reshape(by_span)[spans, order]
    steps = None
    if scales.shape[1] > 1:
        steps = _by_weight(scales / unit, matrix).reshape(by_span)[spans, order]
    levels = np.empty(by_span, np.int8)
    levels[spans, order] = _round_backwards(exact, steps, feedback, width)
    return RoundedWeights(_within_load(levels.reshape(matrix.shape), width), scales)


def _by_lane(weights: NDArray[Any], block: int) -> NDArray[Any]:
    """Shaped (groups, blocks, quads, 2 lanes, 2, channels): a lane takes half of every four."""
    return weights.reshape(len(weights), -1, block // 4, 2, 2, weights.shape[2])


def _loads(lanes: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.abs(lanes).sum(axis=(2, 4), keepdims=True, dtype=np.float32))


def _within_load(levels: NDArray[np.int8], width: Width) -> NDArray[np.int8]:
    """The rare lane that rounding took over the limit shrinks to fit."""
    if width.load == math.inf:
        return levels
    lanes = _by_lane(levels, width.block)
    shares = width.load / np.maximum(_loads(lanes), width.load)
    return np.asarray(lanes * shares, np.int8).reshape(levels.shape)


def _by_weight(scales: Floats, matrix: Floats) -> Floats:
    blocks = scales.shape[1]
    return scales if blocks == 1 else np.repeat(scales, matrix.shape[1] // blocks, axis=1)


def _block_scales(matrix: Floats, width: Width) -> Floats:
    """For each block, the scale with the least squared error."""
    blocks = matrix.reshape(len(matrix), -1, width.block, matrix.shape[2])
    high, low = blocks.max(axis=2), blocks.min(axis=2)
    is_turned = width.signed & (high > -low)
    high, low = np.where(is_turned, -low, high), np.where(is_turned, -high, low)
    widest = np.maximum(np.maximum(high / width.limit, low / width.lowest), MIN_SCALE)
    if width.load < math.inf:
        heaviest = _loads(_by_lane(matrix, width.block)).max(axis=(2, 3, 4))
        widest = np.maximum(widest, heaviest / (_LOAD_AIM * width.load))
    np.negative(widest, out=widest, where=is_turned)

    def squared_error(scales: Floats) -> Floats:
        exact = blocks / scales[:, :, None]
        exact -= np.rint(exact).clip(width.lowest, width.limit)
        return np.asarray(np.square(exact, out=exact).sum(axis=2) * np.square(scales / widest))

    if width.limit > _FEW_LEVELS:
        return _up_to_bfloat16(widest)
    tried = [_up_to_bfloat16(widest * shrink) for shrink in _BLOCK_SHRINKS]
    return np.asarray(np.choose(np.argmin([*map(squared_error, tried)], axis=0), tried))


def _up_to_bfloat16(scales: Floats) -> Floats:
    """Away from zero. They then take two bytes, which saves a tenth in 4 bits."""
    bits = np.asarray(scales, np.float32).view(np.uint32)
    return ((bits + np.uint32(0xFFFF)) & np.uint32(0xFFFF0000)).view(np.float32)


def _scales(matrix: Floats, width: Width) -> Floats:
    if width.block:
        return _block_scales(matrix, width)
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
    damped = covariance.take(order, axis=0).take(order, axis=1)
    np.fill_diagonal(damped, variances * (1 + 1e-3) + floor)
    try:
        lower = scipy.linalg.cholesky(damped, lower=True, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return np.zeros_like(covariance)
    lower /= np.diagonal(lower).copy()
    return np.asarray(lower, np.float32)


def _round_backwards(exact: Floats, steps: Floats | None, feedback: Floats, width: Width) -> Floats:
    """Without `steps`, each is 1."""
    levels, errors = np.empty_like(exact), np.zeros_like(exact)
    for end in range(exact.shape[1], 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        carried = feedback[:, end:, start:end].transpose(0, 2, 1) @ errors[:, end:]
        targets = exact[:, start:end] + carried
        within = np.ascontiguousarray(feedback[:, start:end, start:end].transpose(0, 2, 1))
        for row in range(end - 1, start - 1, -1):
            at, level = row - start, levels[:, row]
            nudge = within[:, at : at + 1, at + 1 :] @ errors[:, row + 1 : end]
            np.add(targets[:, at], nudge[:, 0], out=level)
            if steps is not None:
                level /= steps[:, row]
            np.rint(level, out=level)
            np.minimum(np.maximum(level, width.lowest, out=level), width.limit, out=level)
            restored = level if steps is None else level * steps[:, row]
            np.subtract(exact[:, row], restored, out=errors[:, row])
    return levels
