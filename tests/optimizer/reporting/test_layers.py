from types import SimpleNamespace

import pytest

from fusewright.optimizer.gate.budget import Limit
from fusewright.optimizer.options import Options
from fusewright.optimizer.reporting.reasons import why_not_chosen


@pytest.mark.parametrize(
    ("decibels", "is_timed", "saves_time", "reason"),
    [
        (13, True, True, "too sensitive"),
        (30, True, True, "too little time"),
        (13, True, False, "no faster"),
        (13, False, True, "too sensitive"),
        (30, False, True, "budget has no room"),
    ],
)
def test_a_float_layer_gets_the_reason_that_decided(decibels, is_timed, saves_time, reason):
    job = SimpleNamespace(
        options=Options(), replay=None, limits=[Limit("min_sqnr_db", 18, strict=False)]
    )
    cost_model = SimpleNamespace(
        is_timed=is_timed,
        saves_time=lambda name: saves_time,
        sensitivity=lambda name, form: 10 ** (-decibels / 10),
    )
    assert reason in why_not_chosen(job, SimpleNamespace(name="conv", within=()), cost_model)
