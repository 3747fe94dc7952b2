"""Turns the view of a sample's outputs into the report's record of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure import views
from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.report.examples import (
    Box,
    Boxes,
    Classes,
    Guess,
    MaskClass,
    Masks,
    Passage,
    Rankings,
    Sounds,
    Texts,
    Values,
)
from fusewright.optimizer.reporting.examples import media
from fusewright.optimizer.reporting.examples.vocabulary import Vocabulary, one_line
from fusewright.optimizer.workload.readouts import READING

_LONGEST_TRANSCRIPT, _LONGEST_PASSAGE = 2000, 200
_MOST_PASSAGES, _FIRST_PASSAGES = 8, 3
# Boxes in shares of the image may reach somewhat beyond it.
_LARGEST_SHARE = 2
# For the largest classes of a mask, and then for all others.
_COLOURS = ("#2f7bff", "#ffb000", "#19c37d", "#b05cff", "#00c8e0", "#ff7a1a", "#c8e000", "#ff7ac8")
_OTHERS, _DIFFERENT = "#9aa0a6", "#ff1f3d"


def transcripts(view: views.Transcripts) -> Texts:
    original, optimized = (one_line(each, _LONGEST_TRANSCRIPT) for each in view.texts)
    return Texts(kind="transcripts", original=original, optimized=optimized)


def sounds(view: views.Waves) -> Sounds:
    pairs = zip(view.starts, view.seconds, strict=True)
    original, optimized = (media.sound(start, view.rate, seconds) for start, seconds in pairs)
    return Sounds(original=original, optimized=optimized)


def boxes(view: views.Objects, size: Sequence[int] | None, vocabulary: Vocabulary) -> Boxes:
    """`size` is the height and the width of the model's input, where that is a picture."""
    corners = np.nan_to_num([each.corners for side in view.found for each in side], posinf=0)
    # A ruined model's boxes say nothing of the unit, so the original's go first.
    reach = float(np.max(corners[: len(view.found[0]) or None], initial=0))
    height, width = (1, 1) if reach <= _LARGEST_SHARE else size or (reach, reach)

    def box(found: views.Found) -> Box:
        shares = np.nan_to_num(found.corners / [width, height, width, height]).clip(0, 1)
        return Box(
            corners=(*shares.round(4).tolist(),),
            label=vocabulary.label(found.label),
            score=round(min(found.score, 1), 4),
            is_matched=found.is_matched,
        )

    original, optimized = ([*map(box, side)] for side in view.found)
    return Boxes(original=original, optimized=optimized)


def masks(view: views.Regions, vocabulary: Vocabulary) -> Masks:
    """Class 0 is taken for the background."""
    wanted, given = view.classes
    present, areas = np.unique(view.classes, return_counts=True)
    by_area = [int(each) for each in present[np.argsort(-areas, kind="stable")] if each != 0]
    largest = by_area[: len(_COLOURS)]

    def overlay(classes: NDArray[Any]) -> str:
        indices = np.where(classes == 0, 0, len(_COLOURS) + 1)
        for index, each in enumerate(largest, 1):
            indices[classes == each] = index
        return media.overlay(indices, [*_COLOURS, _OTHERS])

    legend = dict(zip(_COLOURS, map(vocabulary.label, largest), strict=False))
    legend |= {_OTHERS: "others"} if by_area != largest else {}
    return Masks(
        original=overlay(wanted),
        optimized=overlay(given),
        differences=media.overlay(wanted != given, [_DIFFERENT], opacity=255),
        height=wanted.shape[0],
        width=wanted.shape[1],
        differing=view.differing,
        classes=[MaskClass(label=label, colour=colour) for colour, label in legend.items()],
    )


def rankings(view: views.Scores, passages: Sequence[str]) -> Rankings:
    before, after = (np.argsort(-x, kind="stable").argsort() for x in view.scores)
    count = len(before)

    def interest(at: int) -> tuple[bool, int, int]:
        return before[at] >= _FIRST_PASSAGES, -abs(before[at] - after[at]), before[at]

    shown = sorted(range(count), key=interest)[:_MOST_PASSAGES]

    def in_order(ranks: NDArray[np.intp], scores: Doubles) -> list[Passage]:
        return [
            Passage(
                number=at + 1,
                text=one_line(passages[at], _LONGEST_PASSAGE) if len(passages) == count else None,
                rank=int(ranks[at]) + 1,
                score=_finite(scores[at]),
            )
            for at in sorted(shown, key=lambda at: ranks[at])
        ]

    original, optimized = map(in_order, (before, after), view.scores)
    return Rankings(original=original, optimized=optimized, passages=count)


def classes(view: views.TopClasses, vocabulary: Vocabulary) -> Classes:
    original, optimized = (
        [Guess(label=vocabulary.label(at, view.classes), probability=p) for at, p in best.items()]
        for best in view.best
    )
    return Classes(original=original, optimized=optimized)


def values(view: views.Stretch) -> Values:
    original, optimized = ([*map(_finite, each)] for each in view.values)
    return Values(
        output=view.output.removeprefix(READING),
        start=view.start,
        size=view.size,
        original=original,
        optimized=optimized,
    )


def _finite(value: float) -> float | None:
    return float(f"{value:.7g}") if math.isfinite(value) else None
