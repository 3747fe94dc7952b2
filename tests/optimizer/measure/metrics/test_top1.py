import numpy as np
import pytest

from fusewright.optimizer.measure.metrics.top1 import top1_estimates

LABELS = np.array([1, 2, 1, 2, 1])
BEFORE, AFTER = np.array([1, 2, 1, 0, 0]), np.array([1, 0, 0, 2, 0])


def top_two(classes):
    return [{"values": np.float32([[0.9, 0.1]]), "indices": np.array([[c, 3]])} for c in classes]


@pytest.mark.parametrize("as_output", [lambda classes: np.eye(3)[classes], np.asarray, top_two])
def test_top1_and_its_drop_are_read_from_scores_or_classes(measured, as_output):
    figures = measured(as_output(BEFORE), as_output(AFTER), "classification", labels=LABELS)
    assert (figures["top1"], figures["top1_drop"]) == pytest.approx((40, 20))


@pytest.mark.parametrize("output", [np.zeros((5, 7, 3)), BEFORE.astype(str).astype(object)])
def test_outputs_without_a_class_index_for_each_label_give_no_figure(measured, output):
    assert "top1" not in measured(output, output, "classification", labels=LABELS)


def test_the_interval_of_the_drop_covers_and_is_sharp():
    kinds = np.array([[1, 0, 0, 1], [0, 1, 0, 1], [1, 0, 1, 1], [0, 0, 0, 1]], float)
    draws = np.random.default_rng(0).choice(4, (100, 100), p=[0.7, 0.03, 0.01, 0.26])
    lows, highs = np.array([top1_estimates(kinds[d])["top1_drop"].interval for d in draws]).T
    assert np.mean((lows <= 2) & (highs >= 2)) >= 0.93
    assert np.mean(highs - lows) < 11
