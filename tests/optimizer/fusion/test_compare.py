import numpy as np
import pytest

from fusewright.optimizer.fusion.compare import gap_between

SPECIAL = np.float32([np.nan, np.inf, -np.inf, 4])


def gap(expected, found):
    return gap_between([{"y": expected}], [{"y": found}], "y")


@pytest.mark.parametrize(
    ("expected", "found", "error"),
    [
        (SPECIAL, SPECIAL + 1, 0.25),
        (np.float32([-3.4e38, 4]), np.float32([-3.4e38, 5]), 0.25),
        ([np.float32([1]), np.float32([8, 2])], [np.float32([2]), np.float32([8, 2])], 0.125),
        ([{"cat": 0.5, "dog": 1.0}], [{"dog": 1.0, "cat": 0.25}], 0.25),
        (np.array(["a"], object), np.array(["a"], object), 0),
        (np.zeros((0, 3)), np.zeros((0, 3)), 0),
        (None, None, 0),
    ],
)
def test_the_error_is_a_share_of_the_finite_peak(expected, found, error):
    assert (gap(expected, found).error, gap(expected, found).mismatch) == (error, None)


@pytest.mark.parametrize(
    ("expected", "found", "words"),
    [
        (np.float32([-3.4e38, 4]), np.float32([0, 4]), "mask values"),
        (SPECIAL, -SPECIAL, "infinity"),
        (np.float32([1]), np.float32([np.nan]), "NaN"),
        (np.float32([1]), np.float32([[1]]), "shape"),
        (np.float32([1]), np.float16([1]), "type"),
        (np.int64([1, 2]), np.int64([1, 3]), "1 of 2"),
        ([{"cat": 1.0}], [{"dog": 1.0}], "1 of 1"),
        ([SPECIAL], [], "length"),
    ],
)
def test_differences_without_a_size(expected, found, words):
    assert words in gap(expected, found).mismatch
