import numpy as np
import pytest

from fusewright.optimizer.calibration.histogram import Histogram
from tests.graphs import normal

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def histogram_of(*tensors):
    histogram = Histogram()
    for tensor in tensors:
        histogram.add(np.asarray(tensor, np.float32))
    return histogram


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_every_value_is_kept_to_within_a_percent_at_any_magnitude(scale):
    values = normal(40, 50, scale=scale).T
    seen = histogram_of(values).distribution()
    restored = np.repeat(seen.values, seen.counts.astype(int))
    np.testing.assert_allclose(restored, np.sort(values, axis=None), rtol=0.008)
    assert (seen.low, seen.high) == (values.min(), values.max())


def test_order_and_grouping_do_not_matter():
    small, large = normal(100), normal(100, seed=1, scale=1000)
    streamed, merged = histogram_of(small, large), histogram_of(large).merged(histogram_of(small))
    np.testing.assert_array_equal(streamed.counts, merged.counts)
    assert (streamed.low, streamed.high) == (merged.low, merged.high)


@pytest.mark.parametrize("mask", [-np.inf, np.inf, np.nan, -3.4e38])
def test_masks_are_noted_and_left_out(mask):
    histogram = histogram_of([-1, mask, 2], [mask])
    assert (histogram.low, histogram.high, histogram.counts.sum()) == (-1, 2, 2)
    assert Histogram().merged(histogram).has_masks


def test_the_range_holds_zero_but_zeros_have_no_say():
    seen = histogram_of([0, -0.0, 1e-44, 3, 4], np.empty((1, 0)), 4).distribution()
    assert (seen.low, seen.high, seen.counts.tolist()) == (0, 4, [1, 2])
