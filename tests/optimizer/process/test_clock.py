import pytest

from fusewright.optimizer.process import clock as clocks
from fusewright.optimizer.process.clock import Clock, Phase
from fusewright.optimizer.process.progress import time_left


@pytest.fixture
def now(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr(clocks, "time", type("Time", (), {"monotonic": lambda: seconds[0]}))
    return seconds


def test_the_portable_search_leaves_time_for_the_native_one_only_if_that_is_built(now):
    both, alone = Clock(100), Clock(100, native=False)
    now[0] = 70
    assert not both.allows(Phase.SEARCH) and both.allows(Phase.NATIVE_SEARCH)
    assert alone.allows(Phase.SEARCH) and not alone.cut_short


def test_a_deadline_shortens_the_budget_by_what_finishing_takes(now):
    clock = Clock(600, deadline_s=100)
    clock.keep_back(60)
    assert clock.is_bound_by_deadline and clock.left_for(Phase.NATIVE_SEARCH) == pytest.approx(40)
    now[0] = 41
    assert clock.must_finish and not clock.allows(Phase.NATIVE_SEARCH)


def test_a_distant_deadline_changes_nothing(now):
    clock = Clock(600, deadline_s=3600)
    clock.keep_back(60)
    assert clock.budget_s == 600 and not clock.is_bound_by_deadline


@pytest.mark.parametrize(
    ("progress", "elapsed_s", "text"),
    [(0.05, 9, ""), (0.5, 41, "about 40 s left"), (0.25, 60, "about 3 min left"), (1, 9, "")],
)
def test_the_time_left_follows_the_pace_so_far(progress, elapsed_s, text):
    assert time_left(progress, elapsed_s) == text
