import numpy as np
import pytest

from fusewright.optimizer.runtimes.outputs import as_arrays


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ([{"dog": 0.75, "cat": 0.25}], [[0.25, 0.75]]),
        ([np.ones(2), np.zeros(2)], [[1, 1], [0, 0]]),
        ([np.ones((1, 2)), np.zeros(1)], [1, 1, 0]),
        ([], []),
        (None, []),
    ],
    ids=["ZipMap", "sequence", "ragged sequence", "empty sequence", "empty optional"],
)
def test_every_output_becomes_one_array(output, expected):
    assert as_arrays({"y": output})["y"].tolist() == expected


def test_traits_hold_for_all_samples(judge_for):
    runs = [np.float32([[0.25, 0.75]]), np.float32([[-np.inf, 1], [-2, 3]])]
    traits = judge_for(runs).reference.outputs["y"]
    assert (traits.shape, traits.low, traits.high) == ((None, 2), -2, 3)
    assert traits.sums_to_one
    assert not traits.is_probability
    assert not traits.whole_numbers


@pytest.mark.parametrize("order", [1, -1])
def test_a_sequence_that_is_sometimes_empty_keeps_its_type(measured, order):
    runs = [{"y": []}, {"y": [np.array(["a", "b"], object)]}][::order]
    other = [{"y": []}, {"y": [np.array(["a", "c"], object)]}][::order]
    assert measured(runs, other)["agreement"] == 50
