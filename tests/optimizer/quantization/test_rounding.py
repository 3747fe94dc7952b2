import numpy as np
import pytest

from fusewright.optimizer.calibration.moments import MomentAccumulator, Moments
from fusewright.optimizer.quantization.rounding import (
    NARROW,
    round_to_nearest,
    round_with_compensation,
    six_bits,
)
from tests.graphs import normal


def correlated_rows(groups, depth):
    return normal(groups, 4000, 6) @ normal(groups, 6, depth) + normal(
        groups, 4000, depth, scale=0.1
    )


def moments_of(rows, span=None):
    accumulator = MomentAccumulator(len(rows), rows.shape[2], span=span or rows.shape[2])
    accumulator.add(rows.copy())
    return accumulator.finish()


def output_error(rounded, matrix, rows):
    return rows @ (rounded.levels * rounded.scales - matrix)


@pytest.mark.parametrize(
    ("groups", "depth", "span"), [(1, 150, 150), (3, 64, 64), (2, 65, 65), (2, 180, 60)]
)
def test_compensation_lowers_the_error_on_unseen_correlated_inputs(groups, depth, span):
    rows, matrix = correlated_rows(groups, depth), normal(groups, depth, 10)
    compensated = round_with_compensation(matrix, moments_of(rows[:, :2000], span))
    errors = [
        output_error(r, matrix, rows[:, 2000:]) for r in (compensated, round_to_nearest(matrix))
    ]
    assert errors[0].var() < errors[1].var() / 4
    assert np.abs(compensated.levels).max() <= 64


@pytest.mark.parametrize("covariance", [None, np.zeros((1, 8, 8), np.float32)])
def test_without_correlations_compensation_is_plain_rounding(covariance):
    matrix = normal(1, 8, 4)
    rounded = round_with_compensation(
        matrix, Moments(np.zeros((1, 8), np.float32), covariance, 100)
    )
    np.testing.assert_array_equal(rounded.levels, round_to_nearest(matrix).levels)


def test_the_mean_error_is_what_the_outputs_show():
    rows, matrix = 3 + normal(2, 500, 16), normal(2, 16, 5)
    rounded = round_to_nearest(matrix)
    shown = output_error(rounded, matrix, rows).mean(axis=1).ravel()
    np.testing.assert_allclose(rounded.mean_error(matrix, rows.mean(axis=1)), shown, atol=1e-5)


@pytest.mark.parametrize("compensates", [False, True])
def test_six_bits_keep_each_lane_of_a_block_within_16_bits(compensates):
    matrix = normal(1, 64, 200)
    matrix[..., :100] = np.sign(matrix[..., :100])  # Each would take the highest level.
    moments, width = moments_of(correlated_rows(1, 64)), six_bits(64)
    rounded = (
        round_with_compensation(matrix, moments, width)
        if compensates
        else round_to_nearest(matrix, width)
    )
    levels = rounded.levels.astype(int).reshape(2, 8, 2, 2, 200)
    assert (levels.min(), levels.max()) == (-32, 31)
    assert 240 * 127 < np.abs(levels).sum(axis=(1, 3)).max() * 127 < 2**15
    errors = rounded.levels * np.repeat(rounded.scales, 32, axis=1) - matrix
    assert errors.std() < (0.1 if compensates else 0.03)


def test_narrow_weights_keep_to_their_spread_and_are_never_finer():
    matrix = normal(1, 400, 2)
    matrix[0, 0, 1] = 30
    narrow, safe = round_to_nearest(matrix, NARROW), round_to_nearest(matrix)
    assert narrow.levels[..., 0].std() == pytest.approx(NARROW.spread, abs=0.2)
    assert safe.levels[..., 0].std() > 15
    np.testing.assert_array_equal(narrow.levels[..., 1], safe.levels[..., 1])
