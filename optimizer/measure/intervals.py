"""95% intervals for the figures in a report."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from optimizer.report import Estimate, Interval

Doubles = NDArray[np.float64]

_Z = 1.96
_RESAMPLES = 1000


def resampled_sums(table: Doubles) -> Doubles:
    """Column sums of a table with a row per sample: as it is first, then for each resample."""
    count = len(table)
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    return np.asarray(np.vstack([np.ones(count), draws]) @ table)


def bootstrap(table: Doubles, statistic: Callable[[Doubles], Doubles]) -> Estimate:
    """`statistic` takes rows of column sums and gives a figure for each."""
    figures = statistic(resampled_sums(table))
    low, high = np.percentile(figures[1:], [2.5, 97.5])
    value = float(figures[0])
    return Estimate(value=value, interval=(min(low, value), max(high, value)), samples=len(table))


def share(parts: Doubles, wholes: Doubles, unit: float = 1.0) -> Estimate:
    """sum(parts) / sum(wholes), given per sample. Nothing out of nothing counts as all."""
    if (wholes == 1).all() and np.isin(parts, (0, 1)).all():
        low, high = wilson(float(parts.sum()), len(parts))
        value = unit * float(parts.mean())
        return Estimate(value=value, interval=(unit * low, unit * high), samples=len(parts))
    return bootstrap(
        np.column_stack([parts, wholes]),
        lambda sums: (
            unit * np.where(sums[:, 1] > 0, sums[:, 0] / np.maximum(sums[:, 1], 1e-300), 1)
        ),
    )


def wilson(successes: float, trials: float) -> Interval:
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    half = spread / (trials + _Z**2)
    return (0.0 if successes == 0 else centre - half), (
        1.0 if successes == trials else centre + half
    )


def median_interval(values: Doubles) -> Interval:
    """From order statistics, so it assumes nothing of the distribution. Needs six values."""
    count = len(values)
    chance_below = np.cumsum([math.comb(count, k) / 2**count for k in range(count)])
    skipped = max(int(np.searchsorted(chance_below, 0.025, side="right")) - 1, 0)
    ordered = np.sort(values)
    return float(ordered[skipped]), float(ordered[-1 - skipped])
