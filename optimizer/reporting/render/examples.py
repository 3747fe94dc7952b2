"""Lays out the samples that the result page shows side by side."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from fusewright.optimizer.report import MAX_DB, ORIGINAL, Report
from fusewright.optimizer.report.examples import (
    Box,
    Boxes,
    Example,
    Passage,
    Rankings,
    Sound,
    Values,
)
from fusewright.optimizer.reporting.render import figures
from fusewright.optimizer.text import NON_FINITE, UNSPACED, Unit, count

PLOT_WIDTH, PLOT_HEIGHT = 1000, 160
FEW_VALUES = 8
"""So many are listed, and more are plotted."""

# With the space before it. Where a script has no spaces, each character is a word.
_WORD = re.compile(rf"\s*(?:[{UNSPACED}]|[^\s{UNSPACED}]+)")
_MOST_LISTED = 6
_SECONDS = Unit(" s", 1)


class Words(NamedTuple):
    space: str
    text: str
    is_changed: bool


@dataclass(frozen=True)
class Plot:
    original: str
    optimized: str
    """The data of an SVG path."""
    low: str
    high: str


def by_model(report: Report) -> dict[str, list[Example]]:
    """By the model's label."""
    groups = groupby(report.examples, key=lambda each: each.model)
    return {figures.model_label(report, model): [*its] for model, its in groups}


def original_label(report: Report) -> str:
    return figures.model_label(report, ORIGINAL)


def figure(example: Example) -> str:
    if example.metric == "agreement":
        answer = {100: "Same answer", 0: "Another answer"}
        if example.value in answer:
            return answer[int(example.value)]
    if example.metric == "sqnr_db" and example.value >= MAX_DB:
        return "Identical outputs"
    value = figures.metric_unit(example.metric).show(example.value)
    return f"{figures.metric_label(example.metric)} {value}"


def word_diff(original: str, optimized: str) -> tuple[list[Words], list[Words]]:
    """Each text in runs of words that the other has too, or lacks."""
    old, new = _WORD.findall(original), _WORD.findall(optimized)
    matcher = SequenceMatcher(None, [*map(str.strip, old)], [*map(str.strip, new)], autojunk=False)
    sides: tuple[list[Words], list[Words]] = [], []
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        for side, words in zip(
            sides, (old[old_start:old_end], new[new_start:new_end]), strict=True
        ):
            if run := "".join(words):
                side.append(Words(" " * run[0].isspace(), run.lstrip(), tag != "equal"))
    return sides


def length(sound: Sound) -> str:
    whole = _SECONDS.show(sound.seconds)
    kept = _SECONDS.show(sound.kept_seconds)
    return whole if kept == whole else f"the first {kept} of {whole}"


def frame(example: Example) -> tuple[int, int]:
    """The width and the height of what is drawn. Boxes without a picture get a blank one."""
    sized = example.input.picture or example.outputs
    return getattr(sized, "width", 400), getattr(sized, "height", 300)


def rectangle(box: Box, width: int, height: int) -> dict[str, float]:
    """An SVG rect's attributes."""
    left, top, right, bottom = box.corners
    spans = {"width": max(right - left, 0) * width, "height": max(bottom - top, 0) * height}
    return {k: round(v, 1) for k, v in ({"x": left * width, "y": top * height} | spans).items()}


def count_of_boxes(boxes: Sequence[Box], unmatched_are: str) -> str:
    found = f"{len(boxes):,} box{'' if len(boxes) == 1 else 'es'}"
    unmatched = sum(not box.is_matched for box in boxes)
    return f"{found}, {unmatched:,} {unmatched_are}" if unmatched else found


def listed_boxes(boxes: Sequence[Box]) -> list[Box]:
    """Those that differ, and then the most confident."""
    return sorted(boxes, key=lambda box: (box.is_matched, -box.score))[:_MOST_LISTED]


def has_unmatched(boxes: Boxes) -> bool:
    return not all(box.is_matched for box in (*boxes.original, *boxes.optimized))


def move(passage: Passage, rankings: Rankings) -> str:
    """Of a passage in the new order."""
    was = next((x.rank for x in rankings.original if x.number == passage.number), passage.rank)
    places = was - passage.rank
    return f"{'up' if places > 0 else 'down'} {abs(places)}" if places else ""


def number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:z.4g}"


def extent(values: Values) -> str:
    """Which of the output's values these are."""
    shown = len(values.original)
    which = f"Values {values.start:,} to {values.start + shown - 1:,} of {values.size:,}"
    said = (
        f"{which}, around the largest difference"
        if shown < values.size
        else f"All {count(shown, 'value')}"
    )
    has_gaps = shown > FEW_VALUES and None in (*values.original, *values.optimized)
    return f"{said}. Gaps are masks, {NON_FINITE}." if has_gaps else f"{said}."


def difference(values: Values) -> Values:
    """On a scale of its own, since the two lines mostly cover each other."""
    pairs = zip(values.original, values.optimized, strict=False)
    errors = [None if old is None or new is None else new - old for old, new in pairs]
    return values.model_copy(update={"original": [0.0] * len(errors), "optimized": errors})


def plot(values: Values) -> Plot:
    known = [each for each in (*values.original, *values.optimized) if each is not None]
    low, high = min(known, default=0), max(known, default=0)

    def steps(line: Sequence[float | None]) -> Iterator[str]:
        for at, value in enumerate(line):
            if value is not None:
                x = PLOT_WIDTH * at / max(len(line) - 1, 1)
                y = PLOT_HEIGHT * ((high - value) / (high - low) if high > low else 0.5)
                # A step of no length shows a value that stands alone.
                yield (
                    f"L{x:.1f} {y:.1f}"
                    if at and line[at - 1] is not None
                    else f"M{x:.1f} {y:.1f}h0"
                )

    original, optimized = ("".join(steps(line)) for line in (values.original, values.optimized))
    return Plot(original, optimized, number(low), number(high))
