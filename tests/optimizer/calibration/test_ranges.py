import numpy as np
import pytest

from fusewright.optimizer.calibration.histogram import Histogram
from fusewright.optimizer.calibration.ranges import METHODS, STEPS, choose_range, squared_error
from tests.graphs import normal

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ALL_METHODS = ["auto", *METHODS]
BELL = normal(20_000)
LONG_TAILS = np.random.default_rng(0).laplace(size=1_000_000).astype(np.float32)


def range_of(values, method, *extra):
    halves = (Histogram(), Histogram())
    for index, half in enumerate(halves):
        for tensor in (values[index::2], *extra):
            half.add(np.asarray(tensor, np.float32))
    return choose_range(halves, method)[0]


def test_the_error_of_a_range_is_its_weighted_clipping_and_its_rounding():
    histogram = Histogram()
    histogram.add(LONG_TAILS)
    seen, lows, highs = histogram.distribution(), np.array([-9.0, -1, 0]), np.array([20.0, 2, 0.1])
    for low, high, error in zip(lows, highs, squared_error(seen, lows, highs), strict=True):
        clipping = np.square(seen.values - seen.values.clip(low, high))
        rounding = np.minimum(((high - low) / STEPS) ** 2 / 12, seen.values**2)
        assert error == pytest.approx((4 * clipping + rounding) @ seen.counts)


def real_error(values, ends):
    step = (ends[1] - ends[0]) / STEPS
    return np.square(step * np.rint(np.clip(values, *ends) / step) - values).mean()


def test_minmax_is_exact():
    assert range_of(BELL, "minmax") == (BELL.min(), BELL.max())


def test_percentile_matches_numpy():
    expected = np.percentile(LONG_TAILS, [0.001, 99.999])
    assert range_of(LONG_TAILS, "percentile") == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("method", ["auto", "mse", "entropy"])
def test_clipping_long_tails_lowers_the_real_error(method):
    widest = real_error(LONG_TAILS, range_of(LONG_TAILS, "minmax"))
    assert real_error(LONG_TAILS, range_of(LONG_TAILS, method)) < widest


@pytest.mark.parametrize("method", ALL_METHODS)
def test_an_even_spread_is_not_clipped(method):
    assert range_of(np.linspace(0, 6, 20_000), method) == pytest.approx((0, 6), rel=0.05)


@pytest.mark.parametrize("method", ALL_METHODS)
def test_masks_empty_tensors_and_dead_channels_change_nothing(method):
    spoilers = ([-np.inf, -3.4e38, np.nan], [], np.zeros(100_000))
    assert range_of(BELL, method, *spoilers) == range_of(BELL, method)


@pytest.mark.parametrize("method", ALL_METHODS)
@pytest.mark.parametrize(
    ("values", "expected"),
    [([], (0, 0)), ([0, 0], (0, 0)), ([5], (0, 5)), ([-5, -5], (-5, 0)), ([0, 1, 1, 0], (0, 1))],
    ids=["empty", "dead", "one value", "negative constant", "binary"],
)
def test_degenerate_tensors_get_a_range_that_holds_them(method, values, expected):
    assert range_of(values, method) == pytest.approx(expected, rel=0.02)
