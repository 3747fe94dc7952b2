"""Intersection over union of the original's mask and the candidate's, averaged over classes.

The first output with two spatial axes is the mask. It holds a score for each class, on axis 1 or
the last; or class indices; or one probability or logit a pixel.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.metrics.metric import Metric, Tally
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.traits import Traits
from fusewright.optimizer.measure.views import Regions, Row
from fusewright.optimizer.runtimes.outputs import Arrays

# A class that covers less of a mask counts in proportion, or one stray pixel would score a zero.
_SPECK = 0.01
_SHOWN_SIDE = 256


def mask_iou(reference: Reference) -> Metric | None:
    name = next((name for name, traits in reference.outputs.items() if _is_mask(traits)), None)
    if name is None:
        return None
    traits = reference.outputs[name]

    def tally(want: Arrays, got: Arrays) -> Tally:
        if want[name].shape != got[name].shape:
            return 0, 1
        return _overlap(_classes(want[name], traits), _classes(got[name], traits))

    def view(want: Arrays, got: Arrays) -> Regions | None:
        if want[name].shape != got[name].shape or not want[name].size:
            return None
        wanted, given = (_planes(_classes(each[name], traits)) for each in (want, got))
        differing = (wanted != given).mean(axis=(1, 2))
        at, sides = int(differing.argmax()), wanted.shape[1:]
        step = max(max(sides) / _SHOWN_SIDE, 1)
        grid = np.ix_(*(np.arange(0, side - 0.5, step).astype(int) for side in sides))
        small = (each[at][grid].astype(np.int32) for each in (wanted, given))
        return Regions((*small,), float(differing[at]), Row(at, len(wanted)))

    return Metric("mask_iou", tally, view=view)


def _planes(classes: NDArray[Any]) -> NDArray[Any]:
    """As (planes, height, width). A batch has several, and so has a volume."""
    classes = np.atleast_2d(classes.squeeze())
    return classes.reshape(-1, *classes.shape[-2:])


def _is_mask(traits: Traits) -> bool:
    return traits.dtype.kind in "biuf" and sum(size != 1 for size in traits.shape or ()) >= 2


def _overlap(wanted: NDArray[Any], given: NDArray[Any]) -> Tally:
    classes = np.union1d(wanted, given)
    in_wanted, in_given, in_both = (
        np.bincount(np.searchsorted(classes, pixels.ravel()), minlength=len(classes))
        for pixels in (wanted, given, wanted[wanted == given])
    )
    union = in_wanted + in_given - in_both
    weights = np.minimum(union / (_SPECK * wanted.size), 1)
    if wanted.dtype == bool:
        weights *= classes  # The background would hide what happens to a small object.
    return float((weights * (in_both / union)).sum()), float(weights.sum())


def _classes(output: NDArray[Any], traits: Traits) -> NDArray[Any]:
    """A class for each pixel; as bool if there are two."""
    axis = _class_axis(traits)
    if axis is not None and output.shape[axis] > 1:
        classes = np.asarray(output.argmax(axis=axis))
        return classes.astype(bool) if output.shape[axis] == 2 else classes
    if traits.whole_numbers and not traits.is_probability:
        return np.asarray(np.rint(output)) if traits.is_float else output
    return output > traits.threshold


def _class_axis(traits: Traits) -> int | None:
    """Sizes that vary between samples are spatial, as are two that are equal; else the longer."""
    if not traits.is_float or traits.shape is None or len(traits.shape) < 4:
        return None
    first, second, *_ = sizes = [size or math.inf for size in traits.shape[1:]]
    *_, last_but_one, last = sizes
    if math.inf in (first, last) or (first == second) == (last == last_but_one):
        return 1 if first <= last else -1
    return -1 if first == second else 1
