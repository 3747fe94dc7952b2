"""Methods that choose the range that a tensor's 256 levels cover. Add one to METHODS."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.calibration.histogram import Distribution, Histogram
from fusewright.optimizer.options import CalibrationMethod

Range = tuple[float, float]

STEPS = 255
_KEPT_PERCENT = 99.999
# Rounding errors average out in the next layer. Clipping errors all point one way, and hit the
# strongest features, so they do more harm than their size suggests.
_CLIPPING_WEIGHT = 4.0
_SHRINKS = np.geomspace(1, 1 / 64, 96)


def minmax(seen: Distribution) -> Range:
    return seen.low, seen.high


def percentile(seen: Distribution) -> Range:
    share_below = np.cumsum(seen.counts) / seen.counts.sum()
    tail = 1 - _KEPT_PERCENT / 100
    first, last = np.searchsorted(share_below, [tail, 1 - tail])
    return min(float(seen.values[first]), 0.0), max(float(seen.values[last]), 0.0)


def mse(seen: Distribution) -> Range:
    """The range with the least squared error, found one end at a time."""
    low, high = seen.low, seen.high
    for _ in range(2):
        highs = seen.high * _SHRINKS
        high = float(highs[squared_error(seen, np.array([low]), highs).argmin()])
        lows = seen.low * _SHRINKS
        low = float(lows[squared_error(seen, lows, np.array([high])).argmin()])
    return low, high


def entropy(seen: Distribution) -> Range:
    """The range whose quantized magnitudes diverge least (Kullback-Leibler) from the real ones."""
    fine_bins = 2048
    peak = max(-seen.low, seen.high)
    order = np.argsort(np.abs(seen.values))
    # The histogram's bins are wider than these at the top, so spread them by interpolation.
    below = np.interp(
        np.linspace(0, peak, fine_bins + 1),
        np.r_[0, np.abs(seen.values)[order]],
        np.r_[0, np.cumsum(seen.counts[order])],
    )
    levels = 128 if seen.low < 0 < seen.high else 256
    kept = min(range(fine_bins, levels - 1, -32), key=lambda bins: _divergence(below, bins, levels))
    limit = peak * kept / fine_bins
    return max(seen.low, -limit), min(seen.high, limit)


def _divergence(cumulative: NDArray[np.float64], kept_bins: int, levels: int) -> float:
    real = np.diff(cumulative[: kept_bins + 1])
    level_of = np.arange(kept_bins) * levels // kept_bins
    quantized = (np.bincount(level_of, real) / np.bincount(level_of))[level_of] + 1e-9
    real[-1] += cumulative[-1] - cumulative[kept_bins]
    real, quantized = real / real.sum(), quantized / quantized.sum()
    occupied = real > 0
    return float(np.sum(real[occupied] * np.log(real[occupied] / quantized[occupied])))


def squared_error(
    seen: Distribution, lows: NDArray[np.float64], highs: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The error of each of several ranges."""
    values, counts = seen.values, seen.counts
    clipping = _excess(values, counts, highs) + _excess(-values[::-1], counts[::-1], -lows)
    # A value that is smaller than the typical rounding error only loses itself.
    order = np.argsort(np.abs(values), kind="stable")
    squares, typical = np.square(values[order]), np.square((highs - lows) / STEPS) / 12
    small = np.searchsorted(squares, typical)
    rounding = np.r_[0, np.cumsum(squares * counts[order])][small]
    rounding += typical * _sums_from(counts[order])[small]
    return np.asarray(_CLIPPING_WEIGHT * clipping + rounding)


def _excess(
    values: NDArray[np.float64], counts: NDArray[np.float64], ends: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each end, the sum of (value - end) ** 2 over the ascending values above it."""
    first = np.searchsorted(values, ends, side="right")
    count, total, energy = (_sums_from(counts * values**power)[first] for power in range(3))
    return np.asarray(np.maximum(energy - 2 * ends * total + ends**2 * count, 0))


def _sums_from(terms: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of the terms from each index on, and a last one of none."""
    return np.append(np.cumsum(terms[::-1])[::-1], 0)


METHODS: dict[str, Callable[[Distribution], Range]] = {
    "minmax": minmax,
    "percentile": percentile,
    "entropy": entropy,
    "mse": mse,
}


def choose_range(
    halves: tuple[Histogram, Histogram], method: CalibrationMethod
) -> tuple[Range, str]:
    """A tensor's range and the method that gave it, from two halves of the samples."""
    first, second = (half.distribution() for half in halves)
    whole = halves[0].merged(halves[1]).distribution()
    if not whole.values.size:
        return (0.0, 0.0), "minmax"
    name: str = method
    if method == "auto":
        name = (
            _best_on_unseen(first, second) if first.values.size * second.values.size else "minmax"
        )
    return METHODS[name](whole), name


def _best_on_unseen(first: Distribution, second: Distribution) -> str:
    """Fit on each half and score on the other, since a tight range flatters its own data."""

    def error(name: str) -> float:
        total = 0.0
        for fitted, unseen in ((first, second), (second, first)):
            low, high = METHODS[name](fitted)
            total += float(squared_error(unseen, np.array([low]), np.array([high]))[0])
        return total

    return min(METHODS, key=error)
