"""Signal and noise of float outputs. The signal is what varies between samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.intervals import Doubles
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.measure.traits import ROUNDING_NOISE, Traits, is_ordinary, without_masks
from fusewright.optimizer.report import MAX_DB
from fusewright.optimizer.runtimes.outputs import Arrays

# Stands in for an infinite error, and leaves room to sum many.
_RUINOUS = 1e200
# Two mask values that differ at all do so by more, and so does NaN from anything.
_WITHOUT_MASKS = 1e40
# Pixel coordinates beside probabilities are at least this large, and this much larger.
_MIXED_RANGE_GAP = 16
# A channel that is non-zero this much less often than the large ones is small by chance.
_RARELY_ACTIVE = 0.25


def decibels(signal: Doubles, noise: Doubles) -> Doubles:
    """Never NaN: no noise is MAX_DB, even on no signal."""
    with np.errstate(all="ignore"):
        ratio = 10 * np.log10(signal / noise)
    return np.where(noise == 0, MAX_DB, np.clip(np.nan_to_num(ratio, nan=-MAX_DB), -MAX_DB, MAX_DB))


def worst_decibels(sums: Doubles) -> Doubles:
    """For each row, which holds some parts' signals and then their noises."""
    return np.asarray(decibels(*np.hsplit(sums, 2)).min(axis=1, initial=MAX_DB))


def non_finite(arrays: Arrays, others: Arrays) -> set[str]:
    """The names of those with NaN or an infinity where the other has an ordinary number."""
    return {
        name
        for name, array in arrays.items()
        if array.dtype.kind == "f"
        and not (finite := np.isfinite(array)).all()
        and (array.shape != others[name].shape or is_ordinary(others[name][~finite]).any())
    }


@dataclass(frozen=True)
class OutputPart:
    """A float output, or those of its channels that its larger ones would drown out."""

    output: str
    centre: Doubles
    axis: int | None = None
    channels: tuple[int, ...] = ()

    @property
    def is_whole(self) -> bool:
        return self.axis is None

    def signal(self, want: Arrays) -> float:
        """Mask values are no signal: an output of -3.4e38 would drown any error."""
        wanted = self._select(want[self.output])
        return float(np.square(wanted - self.centre).sum(where=is_ordinary(wanted)))

    def noise(self, want: Arrays, got: Arrays) -> float:
        """A result of another shape is no better than none. One with NaN of its own is ruinous."""
        wanted, given = want[self.output], got[self.output]
        if given.shape != wanted.shape:
            energy = float(np.square(without_masks(self._select(wanted))).sum())
            return max(self.signal(want), energy) or 1.0
        wanted, given = self._select(wanted), self._select(given)
        error = np.square(np.subtract(given, wanted, dtype=np.float64))
        if (total := float(error.sum())) < _WITHOUT_MASKS:
            return total
        both_masked = ~(is_ordinary(wanted) | is_ordinary(given))
        same_sign = (np.sign(wanted) == np.sign(given)) | (np.isnan(wanted) & np.isnan(given))
        # The candidate is not to blame where the original broke down. But -inf is a mask.
        is_broken = (np.isnan(wanted) | np.isposinf(wanted)) & np.isfinite(given)
        return float(np.fmin(error.sum(where=~(both_masked & same_sign | is_broken)), _RUINOUS))

    def _select(self, array: NDArray[Any]) -> NDArray[Any]:
        return array if self.axis is None else np.take(array, self.channels, self.axis)


def find_parts(reference: Reference) -> list[OutputPart]:
    floats = {name: traits for name, traits in reference.tensors.items() if traits.is_float}
    summaries = {name: _OutputSummary(traits) for name, traits in floats.items()}
    for want in reference:
        for name, summary in summaries.items():
            summary.add(want[name])
    return [part for name, summary in summaries.items() for part in summary.parts(name)]


def small_channels(peaks: Doubles) -> tuple[int, ...]:
    """The channels below a wide gap in magnitude, as scores are beside boxes."""
    ordered = np.sort(peaks[peaks > ROUNDING_NOISE * peaks.max(initial=0)])
    gaps = np.flatnonzero(ordered[1:] >= _MIXED_RANGE_GAP * np.maximum(ordered[:-1], 1))
    return tuple(np.flatnonzero(peaks <= ordered[gaps[-1]]).tolist()) if gaps.size else ()


class _OutputSummary:
    """Of each element over the samples. Axes whose size differs between them are pooled."""

    def __init__(self, traits: Traits) -> None:
        self._traits = traits
        sizes = traits.shape or ()
        self._has_one_shape = traits.shape is not None and None not in sizes
        varying = tuple(axis for axis, size in enumerate(sizes) if size is None)
        self._pooled = None if traits.shape is None else varying
        shape = tuple(1 if size is None else size for size in sizes)
        self._sum, self._count, self._active = (np.zeros(shape) for _ in range(3))
        self._low, self._high = np.full(shape, np.inf), np.full(shape, -np.inf)

    def add(self, output: NDArray[Any]) -> None:
        values, ordinary = without_masks(output), is_ordinary(output)
        axes, keep = self._pooled, self._pooled is not None
        self._sum += values.sum(axes, keepdims=keep)
        self._count += ordinary.sum(axes, keepdims=keep)
        self._active += (values != 0).sum(axes, keepdims=keep)
        low = values.min(axes, keepdims=keep, where=ordinary, initial=np.inf)
        high = values.max(axes, keepdims=keep, where=ordinary, initial=-np.inf)
        self._low, self._high = np.minimum(self._low, low), np.maximum(self._high, high)

    def parts(self, name: str) -> Iterator[OutputPart]:
        yield OutputPart(name, self._centre(...))
        for axis in range(self._sum.ndim):
            if small := self._small_channels(axis):
                yield OutputPart(
                    name, self._centre((*[slice(None)] * axis, list(small))), axis, small
                )

    def _centre(self, index: Any) -> Doubles:
        """Each element's mean, or the overall mean where shapes differ; zero if nothing varies."""
        total, count = self._sum[index], self._count[index]
        low, high = self._low[index], self._high[index]
        if not self._has_one_shape:
            total, count = total.sum(), count.sum()
            low, high = low.min(initial=np.inf), high.max(initial=-np.inf)
        if not (high - low > self._traits.rounding_noise).any():
            return np.zeros(())
        return np.asarray(total / np.maximum(count, 1))

    def _small_channels(self, axis: int) -> tuple[int, ...]:
        others = tuple(other for other in range(self._sum.ndim) if other != axis)
        small = small_channels(np.maximum(self._high, -self._low).max(others, initial=0))
        if not small:
            return ()
        active = self._active.sum(others)
        usual = np.median(np.delete(active, small))
        return small if active[list(small)].max() >= _RARELY_ACTIVE * usual else ()
