"""Intersection over union of the original's mask and the candidate's, averaged over classes.

The first output with two spatial axes is read as class indices if it holds integers, as one
probability or logit a pixel if it has one channel, and otherwise as scores with the classes on the
shorter of axis 1 and the last axis.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimizer.measure.metrics.metric import Metric, Tally
from optimizer.measure.reference import Arrays, is_float


def _overlap(want: Arrays, got: Arrays) -> Tally | None:
    name = next((n for n, a in want.items() if sum(size > 1 for size in a.shape) >= 2), None)
    if name is None:
        return None
    if want[name].shape != got[name].shape:
        return 0, 1
    wanted, given = _classes(want[name], want[name]), _classes(got[name], want[name])
    classes = np.union1d(wanted, given)
    # In a two-class mask the background would hide what happens to a small object.
    classes = classes[classes != 0] if wanted.dtype == bool else classes
    overlaps = [
        ((wanted == label) & (given == label)).sum() / ((wanted == label) | (given == label)).sum()
        for label in classes
    ]
    return float(np.sum(overlaps)), len(overlaps)


def _classes(output: NDArray[Any], original: NDArray[Any]) -> NDArray[Any]:
    if not is_float(output):
        return output
    axis = 1 if output.shape[1] <= output.shape[-1] else -1
    if output.ndim >= 4 and output.shape[axis] > 1:
        classes = np.asarray(output.argmax(axis=axis))
        return classes.astype(bool) if output.shape[axis] == 2 else classes
    return output > (0.5 if original.min() >= 0 and original.max() <= 1 else 0)


MASK_IOU = Metric("mask_iou", _overlap, "an output with a height and a width")
