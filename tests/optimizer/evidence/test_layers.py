from types import SimpleNamespace

import pytest

from optimizer.evidence.layers import _why_float
from optimizer.options import Options
from optimizer.search.budget import Limit


@pytest.mark.parametrize(
    ("decibels", "saves_time", "reason"),
    [(13, True, "too sensitive"), (30, True, "too little time"), (13, False, "no faster")],
)
def test_a_float_layer_gets_the_reason_that_decided(decibels, saves_time, reason):
    job = SimpleNamespace(options=Options(), limits=[Limit("min_sqnr_db", 18, strict=False)])
    survey = SimpleNamespace(
        saves_time=lambda name: saves_time, sensitivity=lambda name, form: 10 ** (-decibels / 10)
    )
    assert reason in _why_float(job, "conv", survey)
