import numpy as np
import pytest

from fusewright.optimizer.calibration.moments import MomentAccumulator
from tests.graphs import normal

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def moments_of(rows, spans=1):
    accumulator = MomentAccumulator(rows.shape[0], rows.shape[2], spans and rows.shape[2] // spans)
    for part in np.split(rows, [0, 3, 600, 600, 1300], axis=1):
        accumulator.add(part)
    return accumulator.finish()


@pytest.mark.parametrize("offset", [0, 10_000])
def test_streamed_moments_match_numpy_even_far_from_zero(offset):
    rows = offset + normal(2, 1500, 4) @ normal(4, 4)
    untouched, moments = rows.copy(), moments_of(rows)
    assert moments.rows == 1500
    np.testing.assert_allclose(moments.mean, rows.mean(axis=1, dtype=float), rtol=1e-6, atol=1e-5)
    np.testing.assert_allclose(
        moments.covariance, [np.cov(g.T, bias=True) for g in rows], atol=1e-3
    )
    np.testing.assert_array_equal(rows, untouched)


def test_spans_are_the_blocks_on_the_diagonal_and_rescale_as_those():
    rows, scale = normal(2, 1500, 6) @ normal(6, 6), np.arange(1, 13, dtype=np.float32)
    whole, spans = (moments_of(rows, count).rescaled(scale).covariance for count in (1, 2))
    blocks = [each[part, part] for each in whole for part in (slice(3), slice(3, 6))]
    np.testing.assert_allclose(spans, blocks, atol=1e-5)


def test_no_rows_give_zeros():
    moments = moments_of(normal(1, 0, 3))
    assert (moments.rows, moments.mean.any(), moments.covariance.any()) == (0, False, False)


@pytest.mark.parametrize(("scale", "spans"), [(1, 0), (1e25, 1)])
def test_the_mean_survives_without_a_covariance(scale, spans):
    rows = normal(1, 700, 3, scale=scale)
    moments = moments_of(rows, spans)
    assert moments.covariance is None
    np.testing.assert_allclose(moments.mean, rows.mean(axis=1), rtol=1e-3)
