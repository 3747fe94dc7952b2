import numpy as np
import pytest

from fusewright.optimizer import CustomMetric
from fusewright.optimizer.errors import InvalidOptionsError
from tests.graphs import normal

SCORES = normal(5, 4)


@pytest.mark.parametrize(
    ("task", "limited", "names"),
    [
        ("generic", [], set()),
        ("embedding", [], {"cosine"}),
        ("classification", ["cosine"], {"agreement", "cosine"}),
        ("generic", ["top1_drop"], {"agreement"}),
    ],
)
def test_the_task_and_the_limits_pick_the_metrics(measured, task, limited, names):
    assert measured(SCORES, SCORES, task, limited=limited).keys() == {"sqnr_db", *names}


def test_outputs_that_do_not_suit_the_task_are_named(judge_for):
    with pytest.raises(InvalidOptionsError, match=r"mask_iou needs .* 'y' \[1, 4\]"):
        judge_for(SCORES, "segmentation")


def test_a_custom_metric_is_averaged_and_sees_only_the_outputs(assess):
    def score(original, candidate):
        assert original.keys() == candidate.keys() == {"y"}
        return (original["y"] - candidate["y"]).max()

    want = [{"y": row, "hidden": row} for row in SCORES]
    got = [{"y": row - n, "hidden": row} for n, row in enumerate(SCORES)]
    assessment = assess(want, got, custom=CustomMetric("gap", score), inner=["hidden"])
    estimate = assessment.fidelity.metrics["gap"]
    assert estimate.value == pytest.approx(2)
    assert 0 < estimate.interval[0] < 2 < estimate.interval[1] < 4
    assert assessment.steering["gap"] == estimate


@pytest.mark.parametrize(
    ("name", "score", "complaint"), [("sqnr_db", 1, "built-in"), ("mine", np.nan, "returned nan")]
)
def test_a_faulty_custom_metric_is_refused(assess, name, score, complaint):
    with pytest.raises(InvalidOptionsError, match=complaint):
        assess(SCORES, SCORES, custom=CustomMetric(name, lambda *_: score))
