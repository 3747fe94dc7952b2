"""How often the reported interval holds the SQNR of endless samples."""

import numpy as np
import pytest
from scipy.special import softmax

from fusewright.optimizer.measure.intervals import bootstrap
from fusewright.optimizer.measure.sqnr import worst_decibels
from fusewright.optimizer.measure.unseen_sample import widen_interval

RUNS = 150
# Each has a mean of one.
NOISES = {
    "even": lambda random, shape: random.gamma(8, 1 / 8, shape),
    "log-normal": lambda random, shape: random.lognormal(-2, 2, shape),
    "Pareto": lambda random, shape: (random.pareto(1.5, shape) + 1) / 3,
}


def simulated(kind, count):
    """The intervals as reported, and as the bootstrap alone gives them. The truth is 20 dB."""
    random = np.random.default_rng(0)
    signals = random.gamma(4, 1 / 4, (RUNS, count, 1))
    for signal, noise in zip(signals, NOISES[kind](random, signals.shape) / 100, strict=True):
        plain = bootstrap(table := np.hstack([signal, noise]), worst_decibels)
        yield widen_interval(plain, table, np.zeros(1)).interval, plain.interval


def coverage(intervals, truth=20):
    return np.mean([low <= truth <= high for low, high in intervals])


@pytest.mark.parametrize("count", [20, 100])
@pytest.mark.parametrize("kind", ["log-normal", "Pareto"])
def test_heavy_tails_are_covered(kind, count):
    reported, plain = zip(*simulated(kind, count), strict=True)
    assert coverage(plain) < 0.85
    assert coverage(reported) >= 0.88


def test_even_noise_keeps_a_narrow_interval():
    reported, plain = zip(*simulated("even", 20), strict=True)
    assert coverage(reported) >= 0.92
    assert np.ptp(reported, axis=1).mean() < 1.2 * np.ptp(plain, axis=1).mean()


def test_confident_samples_do_not_hide_the_close_calls(assess):
    random = np.random.default_rng(0)
    logits = random.normal(0, 25, (40, 20, 5))
    want, got = (softmax(each, axis=-1) for each in (logits, random.normal(logits, 1)))
    truth = 10 * np.log10(want.var(axis=(0, 1)).sum() / np.square(got - want).sum(-1).mean())
    figures = [assess(*pair).fidelity.metrics["sqnr_db"] for pair in zip(want, got, strict=True)]
    assert max(each.value for each in figures) > truth + 15
    assert coverage((each.interval for each in figures), truth) >= 0.9
