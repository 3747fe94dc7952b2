"""What a metric is: a part and a whole for each sample, and their totals' ratio as the figure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.runtimes.outputs import Arrays

Tally = tuple[float, float]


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
