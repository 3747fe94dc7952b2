"""A layer's integer weights and its bias, with the plan's recovery steps applied."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.calibration.moments import Moments
from fusewright.optimizer.calibration.ranges import Range
from fusewright.optimizer.graph.layers import Floats, Layer
from fusewright.optimizer.quantization.plan import Recovery
from fusewright.optimizer.quantization.rounding import (
    SAFE,
    Width,
    round_to_nearest,
    round_with_compensation,
)

# Leaves half of an int32 for the sum of products that the bias is added to.
_BIAS_LIMIT = 2**30


@dataclass(frozen=True)
class InputMap:
    """Before a layer quantizes its input x, it takes (x - shift) / scale, channel by channel."""

    scale: Floats
    shift: Floats
    range: Range
    """Of the result in calibration. It holds 0."""


@dataclass(frozen=True)
class LayerWeights:
    levels: NDArray[np.int8]
    """Shaped (groups, depth, channels per group)."""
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


def quantize_weights(
    layer: Layer,
    moments: Moments,
    recovery: Recovery,
    input_map: InputMap | None = None,
    width: Width = SAFE,
) -> LayerWeights:
    matrix, bias = layer.matrix(), layer.bias()
    if input_map:
        bias = bias + input_map.shift @ matrix[0]
        matrix = matrix * input_map.scale[:, None]
        moments = rescaled(moments, input_map.scale, input_map.shift)
    if recovery.compensated_rounding:
        rounded = round_with_compensation(matrix, moments, width)
    else:
        rounded = round_to_nearest(matrix, width)
    if recovery.bias_correction:
        bias = bias - rounded.mean_error(matrix, moments.mean)
    return LayerWeights(rounded.levels, rounded.scales.ravel(), bias, input_map)


def rescaled(moments: Moments, scale: Floats, shift: Floats | None = None) -> Moments:
    """The moments of (x - shift) / scale, given per input channel."""
    scale = np.repeat(scale, moments.mean.size // scale.size).reshape(moments.mean.shape)
    mean = moments.mean if shift is None else moments.mean - shift
    covariance = moments.covariance
    if covariance is not None:
        covariance = covariance / scale[:, :, None]
        covariance /= scale[:, None, :]
    return Moments(mean / scale, covariance, moments.rows)
