"""A histogram that needs no range in advance.

A value's bin is the top 15 bits of its float32: sign, exponent and six bits of mantissa. Bins
are therefore 1.6% wide at any magnitude, the size is fixed, and the order of samples is of no
consequence.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

_DROPPED_BITS = 17
_BINS = 1 << (32 - _DROPPED_BITS)
# Attention masks use -inf or the lowest float; no real activation comes near.
MASK_MAGNITUDE = 1e30


def _bin_centres() -> NDArray[np.float64]:
    bits = (np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))
    with np.errstate(invalid="ignore"):
        return bits.view(np.float32).astype(np.float64)


_CENTRES = _bin_centres()


@dataclass
class Histogram:
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(_BINS, np.int64))
    low: float = 0.0
    high: float = 0.0
    """The extremes seen, stretched to hold zero, which every quantized range must."""
    has_masks: bool = False
    """Whether infinities, NaN or mask values were seen. They are not counted."""

    def add(self, tensor: NDArray[np.float32]) -> None:
        values = tensor.ravel()
        low, high = values.min(initial=0), values.max(initial=0)
        if not (low > -MASK_MAGNITUDE and high < MASK_MAGNITUDE):
            self.has_masks = True
            self.add(values[np.abs(values) < MASK_MAGNITUDE])
            return
        self.low, self.high = min(self.low, float(low)), max(self.high, float(high))
        self.counts += np.bincount(values.view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)

    def merged(self, other: "Histogram") -> "Histogram":
        return Histogram(
            self.counts + other.counts,
            min(self.low, other.low),
            max(self.high, other.high),
            self.has_masks or other.has_masks,
        )

    def mirrored(self) -> "Histogram":
        """With every value's negative too, so that a range fitted to it is symmetric."""
        peak = max(-self.low, self.high)
        return Histogram(self.counts + np.roll(self.counts, _BINS // 2), -peak, peak)

    def distribution(self) -> "Distribution":
        # Zeros and denormals are exact under any range, so they have no say in it.
        bins = np.flatnonzero((self.counts > 0) & (np.abs(_CENTRES) > np.finfo(np.float32).tiny))
        bins = bins[np.argsort(_CENTRES[bins])]
        values = np.clip(_CENTRES[bins], self.low, self.high)
        return Distribution(values, self.counts[bins].astype(np.float64), self.low, self.high)


@dataclass(frozen=True)
class Distribution:
    """The non-zero values of a tensor in ascending order, and how often each occurs."""

    values: NDArray[np.float64]
    counts: NDArray[np.float64]
    low: float
    high: float
