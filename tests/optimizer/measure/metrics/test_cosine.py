import numpy as np
import pytest
from scipy.spatial import distance

from fusewright.optimizer.workload.readouts import Pooled
from fusewright.optimizer.workload.samples import Sample
from tests.graphs import normal


def test_it_is_the_mean_over_vectors(measured):
    want = normal(6, 3, 8)
    got = want + normal(6, 3, 8, seed=1)
    distances = list(map(distance.cosine, want.reshape(-1, 8), got.reshape(-1, 8)))
    assert measured(want, got, "embedding")["cosine"] == pytest.approx(1 - np.mean(distances))


@pytest.mark.parametrize(
    ("wanted", "given", "cosine"),
    [
        ([0, 0], [0, 0], 1),
        ([1, 0], [0, 0], 0),
        ([1, 0], [np.nan, 0], 0),
        ([1, 0], [1, 0, 0], 0),
        ([1, 0, -np.inf], [1, 1, -np.inf], 0.5**0.5),
    ],
)
def test_degenerate_vectors(measured, wanted, given, cosine):
    figures = measured(np.float32([wanted]), np.float32([given]), "embedding")
    assert figures["cosine"] == pytest.approx(cosine)


def test_a_single_number_beside_the_vector_is_left_out(measured):
    want = {"vector": normal(1, 8), "quality": np.float32([[0.01]])}
    assert measured([want], [want | {"quality": np.float32([[-0.01]])}], "embedding")["cosine"] == 1


def test_errors_that_pooling_cancels_or_masks_do_not_count(measured):
    sample = Sample("a", lambda: {"attention_mask": np.array([[1, 1, 0]])})

    def cosine(ways):
        want, got = np.array([[[[1.0, 0], [1, 0], [0, 5]]], [[[1, 1], [1, -1], [9, 9]]]])
        runs = ([Pooled(ways, ["y"])(sample, {"y": each})] for each in (want, got))
        return measured(*runs, "embedding")["cosine"]

    assert cosine(["mean"]) == pytest.approx(1)
    assert cosine(["mean", "first"]) == pytest.approx(0.5**0.5)
