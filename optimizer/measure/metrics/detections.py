"""Reads detections from the common output layouts. The original's outputs decide the layout.

boxes (N, 4) beside scores (N,) and perhaps classes (N,)    after NMS
boxes (N, 4) beside class scores (N, C) or (C, N)           SSD, UltraFace, DETR
boxes and a score (N, 5) beside classes (N,)                after NMS, MMDetection
one output (N, 6): corners, score, class                    after NMS, YOLOv10
one output (N, 5 + C): centre and size, objectness, classes YOLOv5
one output (4 + C, N): centre and size, classes             YOLOv8

Each may have a batch axis in front.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.traits import ROUNDING_NOISE, Shape, Traits
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.workload.samples import some_rows

# The rows that a layout is told from.
_ROWS_PER_SAMPLE, _ENOUGH_ROWS = 512, 4096
_MOST = 0.9
_GRID_CELLS = 4


@dataclass(frozen=True)
class Detections:
    """In one image."""

    corners: Doubles
    scores: Doubles
    classes: NDArray[Any]


Reader = Callable[[Arrays], Iterator[Detections]]
Tables = Callable[[Arrays], Doubles]
"""From a sample's outputs to (images, rows, columns), with a box in the first four columns."""
Scorer = Callable[[Doubles], tuple[Doubles, NDArray[Any]]]
"""From the other columns to a score and a class for each row."""


def reader_for(reference: Reference) -> Reader | None:
    for tables, columns_of in _layouts(reference.outputs):
        rows = _typical_rows(reference, tables)
        to_corners, scorer = _corner_converter(rows[:, :4]), columns_of(rows[:, 4:])
        is_raw = columns_of is _objectness_and_classes and _are_grid_offsets(rows[:, :4])
        if to_corners and scorer and not is_raw:
            return _reader(tables, to_corners, scorer)
    return None


def _reader(tables: Tables, to_corners: Callable[[Doubles], Doubles], scorer: Scorer) -> Reader:
    return lambda outputs: (
        Detections(to_corners(table[:, :4]), *scorer(table[:, 4:])) for table in tables(outputs)
    )


def _layouts(
    outputs: Mapping[str, Traits],
) -> Iterator[tuple[Tables, Callable[[Doubles], Scorer | None]]]:
    """The readings that the shapes allow, the likeliest first."""
    shapes = {name: each.shape for name, each in outputs.items() if each.shape}
    floats = [name for name in shapes if outputs[name].is_float]
    tables = [name for name in floats if len(shapes[name]) in (2, 3)]
    for boxes in sorted(tables, key=lambda name: _unlike_boxes(name, outputs[name])):
        *rows, width = shapes[boxes]
        others = [name for name in shapes if name != boxes]
        columns = [name for name in others if shapes[name] in (tuple(rows), (*rows, 1))]
        classes = [name for name in columns if outputs[name].whole_numbers][-1:]
        if width == 5 and classes:
            yield _joined(boxes, classes), _score_and_class
        if width != 4:
            continue
        candidates = [name for name in others if name in floats]
        for scores in sorted(candidates, key=lambda name: _unlike_scores(outputs[name])):
            if scores in columns and classes and scores not in classes:
                yield _joined(boxes, [scores, *classes]), _score_and_class
            elif scores in columns or shapes[scores][:-1] == tuple(rows):
                yield _joined(boxes, [scores]), _class_scores
            elif _transposed(shapes[scores])[:-1] == tuple(rows):
                yield _joined(boxes, [scores], transposed=True), _class_scores
    for name in tables:
        height, width = shapes[name][-2:]
        if width == 6:
            yield _joined(name, []), _score_and_class
        if height and height >= 5 and (width is None or height < width):
            yield _turned(name), _probabilities
        if width and width >= 5:
            yield _joined(name, []), _objectness_and_classes


def _unlike_boxes(name: str, traits: Traits) -> tuple[float, ...]:
    """Four scores, or scores for four classes, are shaped like boxes."""
    like_logits = traits.low < -traits.high / 2
    return -(traits.rank or 0), "box" not in name.lower(), traits.sums_to_one, like_logits


def _unlike_scores(traits: Traits) -> tuple[bool, bool]:
    return traits.whole_numbers, not traits.is_probability


def _transposed(shape: Shape) -> Shape:
    return (*shape[:-2], *shape[-2:][::-1])


def _joined(first: str, others: list[str], transposed: bool = False) -> Tables:
    def tables(outputs: Arrays) -> Doubles:
        parts = [outputs[name].swapaxes(-1, -2) if transposed else outputs[name] for name in others]
        parts = [part if part.ndim == outputs[first].ndim else part[..., None] for part in parts]
        joined = np.concatenate([outputs[first], *parts], axis=-1, dtype=np.float64)
        return joined if joined.ndim == 3 else joined[None]

    return tables


def _turned(name: str) -> Tables:
    return lambda outputs: _joined(name, [])(outputs).swapaxes(1, 2)


def _typical_rows(reference: Reference, tables: Tables) -> Doubles:
    """Without rows that only pad an output to its size."""
    found: list[Doubles] = []
    for want in reference:
        try:
            table = tables(want)
        except ValueError:  # Outputs whose sizes vary need not vary together.
            return np.full((1, 5), np.nan)
        rows = table.reshape(-1, table.shape[2])
        rows = rows[np.isfinite(rows[:, :4]).all(axis=1) & (rows[:, :4] != rows[:, :1]).any(axis=1)]
        found.append(rows[some_rows(len(rows), _ROWS_PER_SAMPLE)])
        if sum(map(len, found)) >= _ENOUGH_ROWS:
            break
    return np.concatenate(found)


def _corner_converter(boxes: Doubles) -> Callable[[Doubles], Doubles] | None:
    """None for what are no boxes, such as offsets from anchors."""
    if (boxes[:, 2:] >= boxes[:, :2]).all(axis=1).sum() >= _MOST * len(boxes):
        return lambda same: same
    return _from_centres if (boxes[:, 2:] >= 0).all(axis=1).mean() >= _MOST else None


def _are_grid_offsets(boxes: Doubles) -> bool:
    """YOLOX's raw centres stay about their own cell, and its log sizes pass for larger boxes."""
    if not len(boxes):
        return False
    low, high = np.percentile(boxes[:, :2], [1, 99])
    return bool(low < 0 and high < _GRID_CELLS and np.median(boxes[:, 2:]) > (high - low) / 3)


def _from_centres(boxes: Doubles) -> Doubles:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def _are_probabilities(scores: Doubles) -> bool:
    return not (np.abs(scores - 0.5) > 0.5 + ROUNDING_NOISE).any()


def _best_class(scores: Doubles) -> tuple[Doubles, NDArray[Any]]:
    return scores.max(axis=1), scores.argmax(axis=1)


def _score_and_class(seen: Doubles) -> Scorer | None:
    fits = _are_probabilities(seen[:, 0]) and (seen[:, -1] == np.rint(seen[:, -1])).all()
    return (lambda columns: (columns[:, 0], np.rint(columns[:, 1]))) if fits else None


def _probabilities(seen: Doubles) -> Scorer | None:
    return _best_class if _are_probabilities(seen) else None


def _objectness_and_classes(seen: Doubles) -> Scorer | None:
    if seen.shape[1] == 1 or not _are_probabilities(seen):
        return _probabilities(seen)
    return lambda columns: _best_class(columns[:, :1] * columns[:, 1:])


def _class_scores(seen: Doubles) -> Scorer:
    """Probabilities or logits. A background class is first or last, and most boxes belong to it."""
    winners = np.bincount(seen.argmax(axis=1), minlength=seen.shape[1])
    background = next((end for end in (0, -1) if winners[end] > len(seen) / 2), None)
    are_logits = not _are_probabilities(seen)
    # Otherwise each class has a sigmoid of its own, as in RT-DETR.
    compete = seen.max(axis=1).mean() > 0 if are_logits else np.allclose(seen.sum(1), 1, atol=1e-2)
    if background is None or not compete or seen.shape[1] == 1:
        return (lambda logits: _best_class(expit(logits))) if are_logits else _best_class

    def best_object(scores: Doubles) -> tuple[Doubles, NDArray[Any]]:
        shares = softmax(scores, axis=1) if are_logits else scores
        best, classes = _best_class(np.delete(shares, background, axis=1))
        return best, classes + (background == 0)

    return best_object
