import tracemalloc

import numpy as np
import pytest
from scipy import stats

from fusewright.optimizer.measure.intervals import bootstrap, median_interval, ratio, share, wilson


def coverage(intervals, truth):
    return np.mean([low <= truth <= high for low, high in intervals])


def in_decibels(sums):
    return 10 * np.log10(sums[:, 0] / sums[:, 1])


@pytest.mark.parametrize(("count", "least"), [(10, 0.88), (40, 0.91)])
def test_the_bootstrap_covers_a_ratio_of_skewed_sums(count, least):
    random = np.random.default_rng(0)
    tables = random.gamma([4, 2], [1 / 4, 0.01 / 2], (200, count, 2))
    assert least <= coverage((bootstrap(t, in_decibels).interval for t in tables), 20) <= 0.99


def test_one_bad_sample_in_many_is_not_resampled_away():
    table = np.column_stack([np.ones(100), np.r_[1e4, np.full(99, 1e-3)]])
    assert bootstrap(table, in_decibels).interval[1] < 0


def test_one_sample_is_its_own_interval():
    assert bootstrap(np.array([[100.0, 1.0]]), in_decibels).interval == pytest.approx((20, 20))


def test_very_many_samples_give_the_right_width_in_bounded_memory():
    values = np.random.default_rng(0).normal(size=200_000)
    tracemalloc.start()
    low, high = ratio(values, np.ones_like(values)).interval
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert high - low == pytest.approx(2 * 1.96 * stats.sem(values), rel=0.15)
    assert peak < 30e6


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (38, 40), (40, 40), (1, 1)])
def test_wilson_matches_scipy(hits, trials):
    expected = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson(hits, trials) == pytest.approx(tuple(expected), abs=1e-4)


def test_a_share_allows_for_misses_that_come_together():
    random, trials = np.random.default_rng(0), np.full(30, 50.0)
    hits = random.binomial(50, random.beta(9, 1, (150, 30))).astype(float)
    assert coverage((share(row, trials).interval for row in hits), 0.9) >= 0.9
    assert coverage((wilson(row.sum(), trials.sum()) for row in hits), 0.9) < 0.8


def test_a_share_without_a_miss_is_not_certain():
    estimate = share(np.full(10, 5.0), np.full(10, 5.0), unit=100)
    assert estimate.value == 100
    assert estimate.interval == pytest.approx((92.9, 100), abs=0.1)


def test_a_share_of_no_trials_knows_nothing():
    estimate = share(np.zeros(10), np.zeros(10))
    assert (estimate.value, estimate.interval) == (1, (0, 1))


@pytest.mark.parametrize("count", [6, 7, 13, 41])
def test_the_median_interval_is_the_narrowest_that_covers(count):
    low, high = median_interval(np.arange(count, dtype=float)[::-1])
    assert low + high == count - 1
    assert stats.binom.cdf(low, count, 0.5) <= 0.025 < stats.binom.cdf(low + 1, count, 0.5)
