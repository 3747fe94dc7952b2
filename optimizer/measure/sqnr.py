"""Signal and noise of float outputs. The signal is what varies between samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimizer.measure.intervals import Doubles
from optimizer.measure.reference import Arrays, Reference, is_float

MAX_DB = 150.0
# Below this share of an output's peak, variation is the original's own rounding noise.
ROUNDING_NOISE = 1e-5
# Pixel coordinates beside probabilities are at least this large, and this much larger.
_MIXED_RANGE_GAP = 16


def decibels(signal: Doubles, noise: Doubles) -> Doubles:
    """Never NaN: no noise is MAX_DB, even on no signal."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratio = 10 * np.log10(signal / noise)
    return np.where(noise == 0, MAX_DB, np.clip(np.nan_to_num(ratio, nan=-MAX_DB), -MAX_DB, MAX_DB))


@dataclass(frozen=True)
class Part:
    """A float output, or those of its channels that its larger ones would drown out."""

    output: str
    centre: Doubles
    axis: int | None = None
    channels: tuple[int, ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.axis is None

    def signal(self, want: Arrays) -> float:
        return float(self._select(np.square(_finite(want[self.output] - self.centre))).sum())

    def noise(self, want: Arrays, got: Arrays) -> float:
        """A result of another shape, or with NaN of its own, is no better than no result."""
        wanted, given = want[self.output].astype(np.float64), got[self.output]
        if given.shape != wanted.shape:
            return max(self.signal(want), float(np.square(_finite(wanted)).sum()), 1.0)
        same = (given == wanted) | (np.isnan(given) & np.isnan(wanted))
        with np.errstate(invalid="ignore", over="ignore"):
            error = np.where(same, 0, np.square(given - wanted))
        return float(self._select(np.nan_to_num(error, nan=1e200, posinf=1e200)).sum())

    def _select(self, array: Doubles) -> Doubles:
        return array if self.axis is None else np.take(array, self.channels, self.axis)


def find_parts(reference: Reference) -> list[Part]:
    summaries: dict[str, _OutputSummary] = {}
    for want in reference:
        for name, array in want.items():
            if is_float(array):
                summaries.setdefault(name, _OutputSummary(array)).add(array)
    return [part for name, summary in summaries.items() for part in summary.parts(name)]


def _finite(array: NDArray[Any]) -> Doubles:
    """Mask values are no signal: an output of -3.4e38 would otherwise drown any error."""
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(array) < np.float64(1e30), array, 0).astype(np.float64)


class _OutputSummary:
    def __init__(self, first: NDArray[Any]) -> None:
        self._first = _finite(first)
        self._sum: Doubles | None = np.zeros(first.shape)
        self._variation = self._peak = self._total = 0.0
        self._elements = self._samples = 0
        self._channel_peaks = {axis: np.zeros(first.shape[axis]) for axis in range(1, first.ndim)}

    def add(self, output: NDArray[Any]) -> None:
        array = _finite(output)
        self._samples += 1
        self._elements += array.size
        self._total += array.sum()
        self._peak = max(self._peak, np.abs(array).max(initial=0))
        if self._sum is not None and array.shape == self._sum.shape:
            self._sum += array
            self._variation = max(self._variation, np.abs(array - self._first).max(initial=0))
        else:
            self._sum = None
        for axis, peaks in list(self._channel_peaks.items()):
            if array.ndim != self._first.ndim or array.shape[axis] != len(peaks):
                del self._channel_peaks[axis]
            else:
                others = tuple(other for other in range(array.ndim) if other != axis)
                np.maximum(peaks, np.abs(array).max(axis=others, initial=0), out=peaks)

    def parts(self, name: str) -> Iterator[Part]:
        centre = self._centre()
        yield Part(name, centre)
        for axis, peaks in self._channel_peaks.items():
            if small := small_channels(peaks):
                yield Part(name, centre, axis, small)

    def _centre(self) -> Doubles:
        if self._sum is None:
            return np.asarray(self._total / max(self._elements, 1))
        varies = self._variation > ROUNDING_NOISE * self._peak
        return self._sum / self._samples if varies else np.asarray(0.0)


def small_channels(peaks: Doubles) -> tuple[int, ...]:
    """The channels below a wide gap in magnitude, as scores are beside boxes."""
    ordered = np.sort(peaks[peaks > ROUNDING_NOISE * peaks.max(initial=0)])
    gaps = np.flatnonzero(ordered[1:] >= _MIXED_RANGE_GAP * np.maximum(ordered[:-1], 1))
    return tuple(np.flatnonzero(peaks <= ordered[gaps[-1]]).tolist()) if gaps.size else ()
