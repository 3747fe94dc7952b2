from types import SimpleNamespace

import pytest

from fusewright.optimizer.gate.budget import Limit
from fusewright.optimizer.report import Estimate, Fidelity
from fusewright.optimizer.selection.parts import _misses


@pytest.mark.parametrize(
    ("task", "kl", "wer", "is_given", "steps_down"),
    [
        ("speech-recognition", 0.003, (4, 8), False, False),
        ("speech-recognition", 0.003, (4, 30), False, True),
        ("speech-recognition", 0.008, (4, 8), False, True),
        ("speech-recognition", 0.003, (6, 8), False, True),
        ("speech-recognition", 0.003, (4, 8), True, True),
        ("text-generation", 0.003, (4, 8), False, True),
    ],
)
def test_word_errors_that_may_be_chance_need_kl_behind_them(task, kl, wer, is_given, steps_down):
    job = SimpleNamespace(
        limits=[Limit("max_wer", 5, strict=is_given)],
        workload=SimpleNamespace(task=task),
        clock=SimpleNamespace(elapsed_s=1, budget_s=600, must_finish=False),
    )
    metrics = {
        "wer": Estimate(value=wer[1], interval=(wer[0], 60), samples=6),
        "kl": Estimate(value=kl, interval=(kl / 2, 2 * kl), samples=6),
    }
    missed, _ = _misses(job, Fidelity(samples=6, metrics=metrics))
    assert (missed is not None) == steps_down
