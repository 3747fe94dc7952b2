"""Reads detections from the common output layouts. The original's outputs decide the layout.

boxes (N, 4) beside scores (N,) and perhaps classes (N,)    after NMS
boxes (N, 4) beside class scores (N, C)                     SSD, UltraFace, DETR
one output (N, 6): corners, score, class                    after NMS, YOLOv10
one output (N, 5 + C): centre and size, objectness, classes YOLOv5, YOLOX
one output (4 + C, N): centre and size, classes             YOLOv8
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimizer.measure.intervals import Doubles
from optimizer.measure.reference import Arrays, is_float


@dataclass(frozen=True)
class Detections:
    corners: Doubles
    scores: Doubles
    classes: NDArray[Any]


Reader = Callable[[Arrays], Detections]


def reader_for(want: Arrays) -> Reader | None:
    tables = {name: _table(array) for name, array in want.items()}
    boxes = next((n for n, t in tables.items() if is_float(t) and t.shape[1:] == (4,)), None)
    if boxes is not None and len(tables) > 1:
        return _separate_outputs(tables, boxes)
    for name, table in tables.items():
        if is_float(table) and table.ndim == 2 and max(table.shape) >= 5:
            return _single_output(name, table)
    return None


def _table(array: NDArray[Any]) -> NDArray[Any]:
    """One image's rows."""
    return array[0] if array.ndim == 3 and len(array) else array


def _separate_outputs(tables: Arrays, boxes: str) -> Reader | None:
    count, to_corners = len(tables[boxes]), _corner_converter(tables[boxes])
    others = {name: table for name, table in tables.items() if name != boxes}
    columns = [name for name, table in others.items() if table.size == count]
    grid = next((n for n, t in others.items() if t.ndim == 2 and len(t) == count < t.size), None)
    if grid is not None:
        to_scores = _score_converter(tables[grid])
        return lambda out: _best_class(to_corners(_table(out[boxes])), to_scores(_table(out[grid])))
    # Classes may come as floats, but only they go beyond 1.
    scores = next((n for n in columns if is_float(others[n]) and (others[n] <= 1).all()), None)
    classes = next((name for name in columns if name != scores), None)
    if scores is None:
        return None
    return lambda out: Detections(
        to_corners(_table(out[boxes])),
        out[scores].ravel(),
        np.zeros(out[scores].size) if classes is None else out[classes].ravel(),
    )


def _single_output(name: str, table: Doubles) -> Reader:
    def rows(outputs: Arrays) -> Doubles:
        return _table(outputs[name])

    if table.shape[1] == 6 and (table[:, 5] == np.rint(table[:, 5])).all():
        return lambda out: Detections(rows(out)[:, :4], rows(out)[:, 4], rows(out)[:, 5])
    if 5 <= table.shape[0] < table.shape[1]:
        return lambda out: _best_class(_from_centres(rows(out)[:4].T), rows(out)[4:].T)

    def with_objectness(outputs: Arrays) -> Detections:
        objectness, classes = rows(outputs)[:, 4:5], rows(outputs)[:, 5:]
        scores = objectness * classes if classes.shape[1] else objectness
        return _best_class(_from_centres(rows(outputs)[:, :4]), scores)

    return with_objectness


def _corner_converter(boxes: Doubles) -> Callable[[Doubles], Doubles]:
    in_order = (boxes[:, 2:] >= boxes[:, :2]).all(axis=1)
    return (lambda same: same) if in_order.sum() >= 0.99 * len(boxes) else _from_centres


def _from_centres(boxes: Doubles) -> Doubles:
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])


def _score_converter(original: Doubles) -> Callable[[Doubles], Doubles]:
    """To probabilities, without the background class if there is one."""
    are_logits = original.min() < 0 or original.max() > 1
    winners = np.bincount(original.argmax(axis=1), minlength=original.shape[1])
    # A background class is first or last, and most boxes belong to it.
    background = next((end for end in (0, -1) if winners[end] > len(original) / 2), None)
    if are_logits and original.max(axis=1).mean() < 0:
        background = None  # Each class has a sigmoid of its own, as in RT-DETR.
    if not are_logits and not np.allclose(original.sum(axis=1), 1, atol=1e-2):
        background = None

    def convert(scores: Doubles) -> Doubles:
        if are_logits and background is None:
            return np.asarray(0.5 * (1 + np.tanh(scores / 2)))
        if are_logits:
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
            scores = scores / scores.sum(axis=1, keepdims=True)
        return scores if background is None else np.delete(scores, background, axis=1)

    return convert


def _best_class(corners: Doubles, scores: Doubles) -> Detections:
    return Detections(corners, scores.max(axis=1), scores.argmax(axis=1))
