"""95% intervals for the figures in a report."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from fusewright.optimizer.report import Estimate, Interval

Doubles = NDArray[np.float64]

Z = 1.96
_RESAMPLES = 1000
# More samples than this are pooled into as many groups, which bounds time and memory.
_MAX_GROUPS = 1000


def bootstrap(table: Doubles, statistic: Callable[[Doubles], Doubles]) -> Estimate:
    """`table` has a row per sample. `statistic` takes rows of column sums, and gives a figure each.

    This is the Bayesian bootstrap, which reweights the samples and never drops one. A third of
    ordinary resamples would lack the one sample that went badly wrong, so that the interval would
    reach up to a flawless model.
    """
    groups = np.zeros((min(len(table), _MAX_GROUPS), table.shape[1]))
    np.add.at(groups, np.arange(len(table)) % len(groups), table)
    weights = np.random.default_rng(0).standard_exponential((_RESAMPLES, len(groups)))
    weights /= weights.mean(axis=1, keepdims=True)
    # Summed alike for every column, so that equal columns keep a ratio of exactly one.
    figures = statistic(np.einsum("rg,gc->rc", weights, groups))
    value = float(statistic(table.sum(axis=0, keepdims=True))[0])
    tail = _tail(len(groups))
    low, high = np.quantile(figures, [tail, 1 - tail])
    return Estimate(value=value, interval=(min(low, value), max(high, value)), samples=len(table))


def _tail(count: int) -> float:
    """Under 2.5%, since few samples understate their own spread, as Student's t has it."""
    if count < 2:
        return 0.0
    return float(ndtr(math.sqrt((count + 1) / (count - 1)) * stdtrit(count - 1, 0.025)))


def ratio(parts: Doubles, wholes: Doubles, unit: float = 1.0) -> Estimate:
    """sum(parts) / sum(wholes), given per sample. Nothing out of nothing counts as all."""

    def figures(sums: Doubles) -> Doubles:
        part, whole = sums.T
        return np.asarray(unit * np.divide(part, whole, out=np.ones_like(part), where=whole > 0))

    return bootstrap(np.column_stack([parts, wholes]), figures)


def share(hits: Doubles, trials: Doubles, unit: float = 1.0) -> Estimate:
    """A `ratio` of counts. Its interval allows for misses even if none was seen.

    Wilson's interval takes trials as independent, so it is only a floor where a sample has many.
    """
    estimate, hit, tried = ratio(hits, trials, unit), float(hits.sum()), float(trials.sum())
    low, high = (unit * end for end in wilson(min(hit, tried), tried))
    if trials.max() > 1 or hit > tried:
        low, high = min(low, estimate.interval[0]), max(high, estimate.interval[1])
    return estimate.model_copy(update={"interval": (low, high)})


def wilson(hits: float, trials: float) -> Interval:
    if not trials:
        return 0.0, 1.0
    centre = (hits + Z**2 / 2) / (trials + Z**2)
    half = Z * math.sqrt(hits * (trials - hits) / trials + Z**2 / 4) / (trials + Z**2)
    low = 0.0 if hits == 0 else centre - half
    high = 1.0 if hits == trials else centre + half
    return low, high


def median_interval(values: Doubles) -> Interval:
    """From order statistics, so it assumes nothing of the distribution. Needs six values."""
    count = len(values)
    chance_below = np.cumsum([math.comb(count, k) / 2**count for k in range(count)])
    skipped = max(int(np.searchsorted(chance_below, 0.025, side="right")) - 1, 0)
    ordered = np.sort(values)
    return float(ordered[skipped]), float(ordered[-1 - skipped])
