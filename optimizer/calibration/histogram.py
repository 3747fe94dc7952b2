"""A histogram that needs no range in advance.

A value's bin is the top 15 bits of its float32: sign, exponent and six bits of mantissa. Bins
are therefore 1.6% wide at any magnitude, the size is bounded, and the order of samples is of no
consequence.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

_DROPPED_BITS = 17
_BINS = 1 << (32 - _DROPPED_BITS)
# Attention masks use -inf or the lowest float; no real activation comes near.
MASK_MAGNITUDE = 1e30
# Counting makes an 8-byte copy of each value, which should stay in cache.
_CHUNK = 1 << 17


def _bin_centres() -> NDArray[np.float64]:
    bits = (np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))
    with np.errstate(invalid="ignore"):
        return bits.view(np.float32).astype(np.float64)


_CENTRES = _bin_centres()


@dataclass
class Histogram:
    bins: NDArray[np.intp] = field(default_factory=lambda: np.zeros(0, np.intp))
    """Those that are occupied, which few are."""
    counts: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    low: float = 0.0
    high: float = 0.0
    """The extremes seen, stretched to hold zero, which every quantized range must."""
    has_masks: bool = False
    """Whether infinities, NaN or mask values were seen. They are not counted."""

    def add(self, tensor: NDArray[np.float32], extremes: NDArray[np.float32] | None = None) -> None:
        """`extremes` saves a pass: any few of its values, among them the lowest and the highest."""
        values = tensor.ravel()
        few = values if extremes is None else extremes
        low, high = few.min(initial=0), few.max(initial=0)
        if not (low > -MASK_MAGNITUDE and high < MASK_MAGNITUDE):
            self.has_masks = True
            self.add(values[np.abs(values) < MASK_MAGNITUDE])
            return
        self.low, self.high = min(self.low, float(low)), max(self.high, float(high))
        dense, bins = self._dense(), np.empty(min(values.size, _CHUNK), np.intp)
        for start in range(0, values.size, _CHUNK):
            bits = values[start : start + _CHUNK].view(np.uint32)
            dense += np.bincount(
                np.right_shift(bits, _DROPPED_BITS, out=bins[: bits.size]), minlength=_BINS
            )
        self.bins, self.counts = _occupied(dense)

    def merged(self, other: "Histogram") -> "Histogram":
        return Histogram(
            *_occupied(self._dense() + other._dense()),
            min(self.low, other.low),
            max(self.high, other.high),
            self.has_masks or other.has_masks,
        )

    def mirrored(self) -> "Histogram":
        """With every value's negative too, so that a range fitted to it is symmetric."""
        peak, dense = max(-self.low, self.high), self._dense()
        return Histogram(*_occupied(dense + np.roll(dense, _BINS // 2)), -peak, peak)

    def distribution(self) -> "Distribution":
        # Zeros and denormals are exact under any range, so they have no say in it.
        kept = np.flatnonzero(np.abs(_CENTRES[self.bins]) > np.finfo(np.float32).tiny)
        kept = kept[np.argsort(_CENTRES[self.bins[kept]])]
        values = np.clip(_CENTRES[self.bins[kept]], self.low, self.high)
        return Distribution(values, self.counts[kept].astype(np.float64), self.low, self.high)

    def _dense(self) -> NDArray[np.int64]:
        dense = np.zeros(_BINS, np.int64)
        dense[self.bins] = self.counts
        return dense


def _occupied(dense: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    bins = np.flatnonzero(dense != 0)
    return bins, dense[bins]


@dataclass(frozen=True)
class Distribution:
    """The non-zero values of a tensor in ascending order, and how often each occurs."""

    values: NDArray[np.float64]
    counts: NDArray[np.float64]
    low: float
    high: float
