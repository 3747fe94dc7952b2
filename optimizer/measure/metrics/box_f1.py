"""F1 of the candidate's detections, with the original's as the truth."""

import numpy as np

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.metrics.detections import Detections, reader_for
from fusewright.optimizer.measure.metrics.metric import Metric, Tally
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.runtimes.outputs import Arrays

_MIN_SCORE = 0.25
_SAME_OBJECT_IOU = 0.5
_MAX_BOXES = 300


def box_f1(reference: Reference) -> Metric | None:
    read = reader_for(reference)
    if read is None:
        return None

    def tally(want: Arrays, got: Arrays) -> Tally:
        truths, founds = ([*map(_suppressed, read(outputs))] for outputs in (want, got))
        boxes = sum(len(image.scores) for image in (*truths, *founds))
        return 2 * sum(map(_matches, truths, founds)), boxes

    return Metric("box_f1", tally, counts=True)


def _matches(truth: Detections, found: Detections) -> int:
    free = np.ones(len(truth.scores), bool)
    for corners, label in zip(found.corners, found.classes, strict=True):
        overlaps = _iou(corners, truth.corners) * (free & (truth.classes == label))
        if overlaps.max(initial=0) >= _SAME_OBJECT_IOU:
            free[overlaps.argmax()] = False
    return int((~free).sum())


def _suppressed(raw: Detections) -> Detections:
    """The confident detections after non-maximum suppression, the best first."""
    confident = np.flatnonzero(raw.scores >= _MIN_SCORE)
    waiting, kept = confident[np.argsort(-raw.scores[confident], kind="stable")], list[int]()
    while waiting.size and len(kept) < _MAX_BOXES:
        best, waiting = waiting[0], waiting[1:]
        kept.append(best)
        overlapping = _iou(raw.corners[best], raw.corners[waiting]) > _SAME_OBJECT_IOU
        waiting = waiting[~(overlapping & (raw.classes[waiting] == raw.classes[best]))]
    return Detections(raw.corners[kept], raw.scores[kept], raw.classes[kept])


def _iou(box: Doubles, others: Doubles) -> Doubles:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    shared = np.maximum(sides, 0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    overlaps = np.nan_to_num(shared / np.maximum(union, 1e-30))
    return np.where((others == box).all(axis=1), 1, overlaps)
