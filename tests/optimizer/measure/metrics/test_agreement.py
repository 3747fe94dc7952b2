import numpy as np
import pytest

from tests.graphs import normal


@pytest.mark.parametrize("shape", [(40, 10), (40, 7, 10), (40, 10, 1, 1)])
def test_the_top_class_is_counted_for_every_row(measured, shape):
    want = normal(*shape)
    got = want + normal(*shape, seed=1, scale=0.5)
    expected = 100 * np.mean(want.squeeze().argmax(-1) == got.squeeze().argmax(-1))
    assert 50 < expected < 100
    assert measured(want, got, "classification")["agreement"] == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
@pytest.mark.parametrize(
    ("want", "got", "agreement"),
    [([0.4, 0.1, -3, 5], [0.6, 0.2, -3, 5], 100), ([0.4, 0.1, 0, 1], [0.6, 0.2, 0, 1], 75)],
    ids=["logits", "probabilities"],
)
def test_all_samples_decide_where_one_score_turns_to_yes(measured, shape, want, got, agreement):
    runs = ([np.full(shape, value, np.float32) for value in each] for each in (want, got))
    assert measured(*runs, "classification")["agreement"] == agreement


def test_nan_and_other_shapes_agree_with_nothing(measured):
    want = [np.float32([[2, 1]])] * 3
    got = [np.float32([[np.nan, 1]]), np.float32([[2, 1, 0]]), want[0]]
    assert measured(want, got, "classification")["agreement"] == pytest.approx(100 / 3)


@pytest.mark.parametrize("value", [0, np.nan, -np.inf])
@pytest.mark.parametrize("shape", [(3, 4), (3, 0), (3, 0, 4)])
def test_degenerate_scores_agree_with_themselves(assess, value, shape):
    want = np.full(shape, value, np.float32)
    assessment = assess(want, want, "classification")
    assert assessment.fidelity.metrics["agreement"].value == 100
    assert assessment.steering["agreement"].value == 100


@pytest.mark.parametrize(
    "values", [np.array(["cat", "dog"], object), np.array([False, True]), np.uint8([3, 200])]
)
def test_other_types_must_be_equal(measured, values):
    assert measured(values[[0, 1, 1, 0]], values[[0, 1, 0, 0]])["agreement"] == 75


def test_the_worst_of_several_outputs_counts(measured):
    want = [{"a": np.arange(4), "b": np.arange(100)}]
    assert measured(want, [want[0] | {"a": np.arange(4) % 3}])["agreement"] == 75
    assert measured(want, [want[0] | {"a": np.arange(5)}])["agreement"] == 0
