"""Evens out the input channels of a MatMul, in the manner of SmoothQuant.

A few channels of a transformer's activations are far larger than the rest, and leave those only
a level or two. Each channel is centred and divided by a power of its spread; the weights and the
bias take the inverse, so the product is unchanged.
"""

from collections.abc import Sequence

import numpy as np

from fusewright.optimizer.calibration.moments import Moments
from fusewright.optimizer.calibration.statistics import TensorStatistics
from fusewright.optimizer.graph.layers import Floats
from fusewright.optimizer.quantization.weights import InputMap

# 1 would move all of the difficulty into the weights, and 0 none of it.
_STRENGTH = 0.5


def balance(inputs: Sequence[TensorStatistics], moments: Moments) -> InputMap | None:
    """For the inputs of all layers that share the weights."""
    lows = [seen.channel_low for seen in inputs if seen.channel_low is not None]
    highs = [seen.channel_high for seen in inputs if seen.channel_high is not None]
    if not lows or not highs:
        return None
    centre, lowest, highest = moments.mean[0], np.min(lows, axis=0), np.max(highs, axis=0)
    spread: Floats = np.maximum(highest - centre, centre - lowest)
    typical = np.median(spread)
    if not typical > 0:
        return None
    # Small channels are left alone: amplified, they would blow up on unseen inputs.
    scale = np.maximum(spread / typical, 1) ** _STRENGTH
    low, high = ((end - centre) / scale for end in (lowest, highest))
    ends = (float(low.min(initial=0)), float(high.max(initial=0)))
    return InputMap(scale.astype(np.float32), centre, ends)
