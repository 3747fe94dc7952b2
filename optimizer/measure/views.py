"""What a person would look at in one sample's outputs. A pair has the original's first.

Each is small, whatever the outputs are, since one is kept for every evaluation sample.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.traits import without_masks
from fusewright.optimizer.runtimes.outputs import Arrays

_VALUES = 64


class Row(NamedTuple):
    """Of several in an output, the one in which the models differ most."""

    at: int = 0
    of: int = 1


@dataclass(frozen=True)
class Transcripts:
    texts: tuple[str, str]


@dataclass(frozen=True)
class Waves:
    starts: tuple[NDArray[np.float16], ...]
    """Within ±1, scaled alike."""
    seconds: tuple[float, ...]
    rate: int


class Found(NamedTuple):
    corners: Doubles
    score: float
    label: int
    is_matched: bool


@dataclass(frozen=True)
class Objects:
    found: tuple[list[Found], list[Found]]
    row: Row


@dataclass(frozen=True)
class Regions:
    classes: tuple[NDArray[Any], ...]
    """Scaled down."""
    differing: float
    """The share of the pixels, at full size."""
    row: Row


@dataclass(frozen=True)
class Scores:
    """Of each passage."""

    scores: tuple[Doubles, Doubles]


@dataclass(frozen=True)
class TopClasses:
    best: tuple[dict[int, float], ...]
    """Probabilities by class, the likeliest first."""
    classes: int
    row: Row


@dataclass(frozen=True)
class Stretch:
    """Consecutive values of one output, around its largest difference."""

    output: str
    values: tuple[Doubles, Doubles]
    start: int
    size: int


View = Transcripts | Waves | Objects | Regions | Scores | TopClasses | Stretch


def stretch_of(want: Arrays, got: Arrays, outputs: Iterable[str]) -> Stretch | None:
    """Of the output that differs most beside its own range. None if no two can be overlaid."""
    fitting = [
        name
        for name in outputs
        if want[name].dtype.kind in "biuf"
        and want[name].size
        and want[name].shape == got[name].shape
    ]
    gaps = {name: _largest_gap(want[name].ravel(), got[name].ravel()) for name in fitting}
    if (name := max(gaps, key=lambda each: gaps[each][0], default=None)) is None:
        return None
    size = want[name].size
    start = max(min(gaps[name][1] - _VALUES // 2, size - _VALUES), 0)
    wanted, given = (x[name].ravel()[start : start + _VALUES] for x in (want, got))
    return Stretch(name, (without_masks(wanted, np.nan), without_masks(given, np.nan)), start, size)


def _largest_gap(want: NDArray[Any], got: NDArray[Any]) -> tuple[float, int]:
    """As a share of the original's peak, and where it is. A new NaN is the largest of all."""
    gaps = np.abs(np.subtract(got, want, dtype=np.float32))
    is_finite = np.isfinite(want)
    at = int(np.where(is_finite, gaps, 0).argmax())
    peak = float(np.abs(want, dtype=np.float32).max(where=is_finite, initial=1e-30))
    return float(np.nan_to_num(gaps[at] / peak, nan=np.inf)) if is_finite[at] else 0.0, at
