"""A layer's integer weights and its bias, with the plan's recovery steps applied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.calibration.moments import Moments
from fusewright.optimizer.calibration.ranges import Range
from fusewright.optimizer.graph.layers import Floats, Layer
from fusewright.optimizer.quantization.plan import MIDDLE, Recovery
from fusewright.optimizer.quantization.rounding import (
    SAFE,
    Width,
    round_to_nearest,
    round_with_compensation,
)

# Leaves half of an int32 for the sum of products that the bias is added to.
_BIAS_LIMIT = 2**30
# Rounding makes several float copies of what it is given.
_WEIGHTS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class InputMap:
    """Before a layer quantizes its input x, it takes (x - shift) / scale, channel by channel."""

    scale: Floats
    shift: Floats
    range: Range
    """Of the result in calibration. It holds 0."""


@dataclass(frozen=True)
class LayerWeights:
    levels: NDArray[Any]
    """Shaped (groups, depth, channels per group), unless they are `packed`."""
    scales: Floats
    """One for each channel, block after block."""
    bias: Floats
    input_map: InputMap | None = None

    def with_integer_bias(self, input_scale: float) -> tuple["LayerWeights", NDArray[np.int32]]:
        """The bias in units of the sums. Nearly dead channels get coarser weights to fit it."""
        needed = np.abs(self.bias.astype(np.float64)) / input_scale / _BIAS_LIMIT
        scales = np.maximum(self.scales, needed).astype(np.float32)
        levels = self.levels
        if (scales != self.scales).any():
            shrink = (self.scales / scales).reshape(len(levels), 1, -1)
            levels = np.rint(levels * shrink).astype(np.int8)
        bias = np.rint(self.bias / (scales * np.float32(input_scale)).astype(np.float64))
        return LayerWeights(levels, scales, self.bias, self.input_map), bias.astype(np.int32)

    def packed(self, width: Width) -> "LayerWeights":
        """As MatMulNBits takes them: unsigned, and shaped (channels, blocks, bytes)."""
        channels = self.levels.shape[2]
        levels: NDArray[Any] = np.array(self.levels[0].T, order="C").view(np.uint8)
        has_pairs = width.limit < 8
        levels += np.uint8(8 if has_pairs else MIDDLE)
        levels = levels.reshape(channels, -1, width.block)
        if has_pairs:
            levels = levels[:, :, 0::2] | levels[:, :, 1::2] << 4
        return replace(self, levels=levels, scales=self.scales.reshape(-1, channels).T.ravel())

    @property
    def is_packed(self) -> bool:
        return bool(self.levels.dtype == np.uint8)


def quantize_weights(
    layer: Layer,
    moments: Moments | None,
    recovery: Recovery,
    input_map: InputMap | None = None,
    width: Width = SAFE,
) -> LayerWeights:
    """Without moments, nothing is fitted."""
    matrix, bias = layer.matrix(), layer.bias()
    if input_map and moments:
        bias = bias + input_map.shift @ matrix[0]
        moments = moments.rescaled(input_map.scale, input_map.shift)
    levels, scales, errors = round_matrix(matrix, width, moments, recovery, input_map)
    return LayerWeights(levels, scales, bias - errors, input_map)


def round_matrix(
    matrix: Floats,
    width: Width,
    moments: Moments | None = None,
    recovery: Recovery | None = None,
    input_map: InputMap | None = None,
) -> tuple[NDArray[np.int8], Floats, Floats]:
    """The levels, their scales, and the mean errors to take off the bias."""
    groups, depth, channels = matrix.shape
    levels, scales = np.empty(matrix.shape, np.int8), []
    errors = np.zeros((groups, channels), np.float32)
    # Compensation factors the covariance for each part, which must stay the lesser work.
    step = max(_WEIGHTS_AT_ONCE // (groups * depth), depth)
    for start in range(0, channels, step):
        part = np.s_[..., start : start + step]
        exact = matrix[part] * input_map.scale[:, None] if input_map else matrix[part]
        if moments and recovery and recovery.compensated_rounding:
            rounded = round_with_compensation(exact, moments, width)
        else:
            rounded = round_to_nearest(exact, width)
        if moments and recovery and recovery.bias_correction:
            errors[part] = rounded.mean_error(exact, moments.mean).reshape(groups, -1)
        levels[part] = rounded.levels
        scales.append(rounded.scales)
    return levels, np.concatenate(scales, axis=2).ravel(), errors.ravel()


def pooled(parts: Sequence[Moments]) -> Moments | None:
    """The moments of all their rows together."""
    parts = [part for part in parts if part.rows] or parts[:1]
    if len(parts) < 2:
        return next(iter(parts), None)
    rows = sum(part.rows for part in parts)
    mean = np.sum([part.mean * np.float32(part.rows / rows) for part in parts], axis=0)
    covariance = np.zeros((), np.float32)
    for part in parts:
        if part.covariance is None:
            return Moments(mean, None, rows)
        offset = np.reshape(part.mean - mean, part.covariance.shape[:2])
        own = part.covariance + offset[:, :, None] * offset[:, None, :]
        covariance = covariance + own * np.float32(part.rows / rows)
    return Moments(mean, covariance, rows)
