"""What a metric is: a part and a whole for each sample, and their totals' ratio as the figure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from optimizer.measure.reference import Arrays, is_float

Tally = tuple[float, float]


@dataclass(frozen=True)
class Metric:
    name: str
    tally: Callable[[Arrays, Arrays], Tally | None]
    """Takes the original's outputs and the candidate's. None where the outputs don't suit it."""
    needs: str
    """The outputs that suit it, for the message that says so."""
    unit: float = 1.0


@dataclass(frozen=True)
class CustomMetric:
    """A caller's own metric: its mean over the samples is reported, and held to `minimum`.

    `score(original, candidate)` gets one sample's outputs by name. Higher is better.
    """

    name: str
    score: Callable[[Arrays, Arrays], float]
    minimum: float | None = None


def first_float_output(outputs: Arrays) -> str | None:
    return next((name for name, array in outputs.items() if is_float(array) and array.ndim), None)


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    """Vectors along the last axis that is longer than one, so (N, C, 1, 1) counts as (N, C)."""
    while array.ndim > 2 and array.shape[-1] == 1:
        array = array[..., 0]
    return array.reshape(-1, max(array.shape[-1], 1))
