import tracemalloc

import numpy as np
import pytest

from fusewright.optimizer.gate.budget import accuracy_limits, shortfalls
from fusewright.optimizer.options import Accuracy
from fusewright.optimizer.report import MAX_DB
from tests.graphs import normal


def test_the_worst_samples_come_first(assess):
    want = normal(10, 50)
    errors = np.float32([0, 3, 0, 1, 7, 2, 0, 5, 4, 0])[:, None] / 100
    worst = assess(want, want + errors).fidelity.worst_samples
    assert [sample.name for sample in worst] == [f"sample {n}" for n in (4, 7, 8, 1, 5)]
    assert worst[0].sqnr_db == pytest.approx(10 * np.log10(want.var(0).mean() / 0.07**2), abs=0.01)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_the_noise_is_the_mean_of_each_samples(judge_for, dtype):
    want = normal(10, 1, 8, scale=3)
    runs = [{"y": row.astype(dtype)} for row in want + normal(10, 1, 8, seed=1)]
    judge = judge_for(list(want.astype(dtype)))
    shares = list(map(judge.noise_in, judge.reference, runs))
    assert judge.assess(runs).noise == pytest.approx(np.mean(shares))
    assert np.mean(shares) > 0.05


def test_inner_tensors_count_for_sqnr_alone(judge_for):
    scores = normal(10, 1, 4)
    want = [{"scores": row, "best": row.argmax(1)} for row in scores]
    judge = judge_for(want, "classification", inner=["scores"])
    disturbed = judge.assess([run | {"scores": 0 * run["scores"]} for run in want]).fidelity
    assert disturbed.metrics["sqnr_db"].value <= 0
    assert (disturbed.metrics["agreement"].value, disturbed.collapsed_channels) == (100, 0)
    untapped = judge.assess([{"best": run["best"]} for run in want]).fidelity
    assert untapped.metrics["sqnr_db"].value == MAX_DB


@pytest.mark.parametrize(
    ("task", "limit", "want"),
    [
        ("classification", {"min_agreement": 99}, normal(8, 5)),
        ("generic", {"min_agreement": 99}, np.arange(8)),
        ("embedding", {"min_cosine": 0.999}, normal(8, 5)),
        ("segmentation", {"min_mask_iou": 0.99}, normal(8, 1, 4, 4)),
    ],
)
def test_a_flawless_model_satisfies_the_search_on_few_samples(assess, task, limit, want):
    limits = accuracy_limits(task, Accuracy(**limit), None)
    assert shortfalls(limits.values(), assess(want, want, task)) == []


def test_memory_does_not_grow_with_the_size_of_all_outputs(judge_for):
    def peak(count):
        runs = [{"y": normal(1, 20_000, 2)}] * count
        judge = judge_for(runs, "classification")
        tracemalloc.start()
        judge.assess(runs)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(12) < 1.2 * peak(3)
