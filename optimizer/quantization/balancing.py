"""Evens out the input channels of a MatMul, in the manner of SmoothQuant.

A few channels of a transformer's activations are far larger than the rest, and leave those only
a level or two. Each channel is centred and divided by a power of its spread; the weights and the
bias take the inverse, so the product is unchanged.
"""

import numpy as np

from fusewright.optimizer.calibration.moments import Moments
from fusewright.optimizer.calibration.statistics import TensorStatistics
from fusewright.optimizer.graph.layers import Floats
from fusewright.optimizer.quantization.weights import InputMap

# 1 would move all of the difficulty into the weights, and 0 none of it.
_STRENGTH = 0.5


def balance(seen: TensorStatistics, moments: Moments) -> InputMap | None:
    if seen.channel_low is None or seen.channel_high is None:
        return None
    centre = moments.mean[0]
    spread: Floats = np.maximum(seen.channel_high - centre, centre - seen.channel_low)
    typical = np.median(spread)
    if not typical > 0:
        return None
    # Small channels are left alone: amplified, they would blow up on unseen inputs.
    scale = np.maximum(spread / typical, 1) ** _STRENGTH
    low, high = ((end - centre) / scale for end in (seen.channel_low, seen.channel_high))
    ends = (float(low.min(initial=0)), float(high.max(initial=0)))
    return InputMap(scale.astype(np.float32), centre, ends)
