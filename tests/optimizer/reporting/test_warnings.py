from types import SimpleNamespace

import numpy as np
import pytest

from fusewright.optimizer.options import Options
from fusewright.optimizer.process.clock import Clock
from fusewright.optimizer.report import Summary
from fusewright.optimizer.reporting.warnings import on_fidelity, on_time
from tests.optimizer.reports import make_fidelity, make_summary


@pytest.mark.parametrize(
    ("outcome", "samples", "interval", "warned"),
    [
        ("quantized", 13, (19, 31), True),
        ("quantized", 13, (23, 25), False),
        ("quantized", 200, (19, 31), False),
        ("fused", 13, (116, 130), False),
    ],
)
def test_a_vague_sqnr_asks_for_more_samples(outcome, samples, interval, warned):
    fidelity = make_fidelity(np.mean(interval), samples)
    fidelity["metrics"]["sqnr_db"]["interval"] = interval
    summary = Summary(**make_summary(outcome=outcome, fidelity=fidelity))
    job = SimpleNamespace(workload=SimpleNamespace(has_own_metric=False))
    assert any("Send 100 or more" in warning for warning in on_fidelity(job, summary)) == warned


def test_a_part_that_was_cut_short_names_the_budget_that_the_user_set():
    clock = Clock(600).for_a_part(0.375, native=True)
    clock.cut_short.append("the search")
    [warning] = on_time(
        SimpleNamespace(clock=clock, options=Options()), SimpleNamespace(noisy=False)
    )
    assert warning.startswith("The time budget of 600 s cut short the search")
