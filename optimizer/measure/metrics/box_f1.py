"""F1 of the candidate's detections, with the original's as the truth."""

from collections.abc import Collection

import numpy as np

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.metrics.detections import Detections, reader_for
from fusewright.optimizer.measure.metrics.metric import Metric, Tally
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.views import Found, Objects, Row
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
        return 2 * sum(map(len, map(_matches, truths, founds))), boxes

    def view(want: Arrays, got: Arrays) -> Objects | None:
        truths, founds = ([*map(_suppressed, read(outputs))] for outputs in (want, got))
        if not (images := [*map(_side_by_side, truths, founds)]):
            return None
        misses = [sum(not each.is_matched for side in x for each in side) for x in images]
        at = int(np.argmax(misses))
        return Objects(images[at], Row(at, len(images)))

    return Metric("box_f1", tally, counts=True, view=view)


def _matches(truth: Detections, found: Detections) -> dict[int, int]:
    """By the index of a true box, that of the one that was found for it."""
    free, matches = np.ones(len(truth.scores), bool), {}
    for index, (corners, label) in enumerate(zip(found.corners, found.classes, strict=True)):
        overlaps = _iou(corners, truth.corners) * (free & (truth.classes == label))
        if overlaps.max(initial=0) >= _SAME_OBJECT_IOU:
            free[overlaps.argmax()] = False
            matches[int(overlaps.argmax())] = index
    return matches


def _side_by_side(truth: Detections, found: Detections) -> tuple[list[Found], list[Found]]:
    def listed(side: Detections, matched: Collection[int]) -> list[Found]:
        return [
            Found(side.corners[at], float(side.scores[at]), int(label), at in matched)
            for at, label in enumerate(np.nan_to_num(side.classes))
        ]

    matches = _matches(truth, found)
    return listed(truth, matches.keys()), listed(found, {*matches.values()})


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
