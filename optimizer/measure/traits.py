"""What an output looks like over all samples.

One sample cannot tell how to read an output: a logit of 0.3 passes for a probability, and four
scores pass for a box.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.intervals import Doubles

# Below this share of an output's peak, variation is the original's own rounding noise.
ROUNDING_NOISE = 1e-5
_MASK_MAGNITUDE = 1e30

Shape = tuple[int | None, ...]


def is_ordinary(array: NDArray[Any]) -> NDArray[np.bool_]:
    """False for NaN and for mask values: the infinities, and the type's largest numbers."""
    largest = float(np.finfo(array.dtype).max) if array.dtype.kind == "f" else np.inf
    return np.asarray(np.abs(array) < min(_MASK_MAGNITUDE, largest))


def without_masks(array: NDArray[Any], fill: float = 0.0) -> Doubles:
    return np.where(is_ordinary(array), array, np.float64(fill))


@dataclass(frozen=True)
class Traits:
    dtype: np.dtype[Any]
    shape: Shape | None
    """None for a size that differs between samples, or as a whole if the rank does."""
    low: float = np.inf
    high: float = -np.inf
    """The extremes of the ordinary values."""
    whole_numbers: bool = True
    sums_to_one: bool = True
    """Along the last axis that is longer than one."""

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Traits":
        if array.dtype.kind not in "biuf" or not array.size:
            return cls(array.dtype, array.shape)
        values = without_masks(array, np.nan)
        sums = np.atleast_1d(values.squeeze()).sum(axis=-1)
        return cls(
            array.dtype,
            array.shape,
            float(np.fmin.reduce(values, axis=None, initial=np.inf)),
            float(np.fmax.reduce(values, axis=None, initial=-np.inf)),
            not (np.abs(values - np.rint(values)) > 0).any(),
            not (np.abs(sums - 1) > 1e-2).any(),
        )

    def merged(self, other: "Traits") -> "Traits":
        shape = None
        if self.shape is not None and other.shape is not None and self.rank == other.rank:
            shape = tuple(
                a if a == b else None for a, b in zip(self.shape, other.shape, strict=True)
            )
        return Traits(
            # An empty sequence has no type of its own, and arrives as float.
            other.dtype if self.is_float and self.low > self.high else self.dtype,
            shape,
            min(self.low, other.low),
            max(self.high, other.high),
            self.whole_numbers and other.whole_numbers,
            self.sums_to_one and other.sums_to_one,
        )

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_probability(self) -> bool:
        return self.low >= -ROUNDING_NOISE and self.high <= 1 + ROUNDING_NOISE

    @property
    def threshold(self) -> float:
        """Between no and yes, where one value stands for both."""
        return 0.5 if self.is_probability else 0.0

    @property
    def rounding_noise(self) -> float:
        """Values that differ by no more than this do not vary."""
        if not self.is_float or self.low > self.high:
            return 0.0
        return max(ROUNDING_NOISE, float(np.finfo(self.dtype).eps)) * max(-self.low, self.high)
