"""What a metric is: a part and a whole for each sample, and their totals' ratio as the figure."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.views import View
from fusewright.optimizer.runtimes.outputs import Arrays

Tally = tuple[float, float]

NOISE_OF: dict[str, Callable[[float], float]] = {
    "sqnr_db": lambda decibels: 10 ** (-decibels / 10),
    "cosine": lambda cosine: 2 * (1 - cosine),
    "kl": lambda nats: nats,
    "spectral_db": lambda decibels: (decibels * math.log(10) / 20) ** 2,
}
"""A figure as a noise: that of independent errors adds up, and 1 is about as much as the signal."""


@dataclass(frozen=True)
class Metric:
    """A metric that has learnt from the reference how to read the model's outputs."""

    name: str
    tally: Callable[[Arrays, Arrays], Tally]
    """Takes one sample's outputs: the original's and the candidate's."""
    unit: float = 1.0
    counts: bool = False
    """Whether a tally is hits out of trials."""
    margins: Callable[[Arrays, Arrays, int], Doubles] | None = None
    """For a class that is chosen by scores: the margins of at most so many rows."""
    steers: bool = False
    """A search weighs errors by its noise, and not by SQNR."""
    foresees: bool = False
    """It is not reported, but stands in for the coarser metric of its name in a search."""
    is_logarithm: bool = False
    """Of the figure."""
    view: Callable[[Arrays, Arrays], View | None] | None = None
    """What it compares in one sample, for the report to show."""


@dataclass(frozen=True)
class CustomMetric:
    """A caller's own metric: its mean over the samples is reported, and held to `minimum`.

    `score(original, candidate)` gets one sample's outputs by name. Higher is better.
    """

    name: str
    score: Callable[[Arrays, Arrays], float]
    minimum: float | None = None


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    """Vectors along the last axis, where (N, C, 1, 1) counts as (N, C)."""
    array = np.atleast_1d(array)
    while array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    return array.reshape(-1, max(array.shape[-1], 1))
