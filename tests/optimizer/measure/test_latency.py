"""Fake sessions advance a fake clock, so nothing here depends on the machine's speed."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from fusewright.optimizer.job import Job
from fusewright.optimizer.measure import latency
from fusewright.optimizer.measure.latency import time_in_turns, with_a_long_prompt
from fusewright.optimizer.runtimes.calls import Call, weights_of

FEED = {"size": 1}


@pytest.fixture
def session(monkeypatch):
    """Makes a session whose call takes `ms`, times the feed's size and `load(now)`."""
    clock = SimpleNamespace(now=0.0, busy=0.0)
    clocks = SimpleNamespace(perf_counter=lambda: clock.now, thread_time=lambda: clock.busy)
    monkeypatch.setattr(latency, "time", clocks)
    monkeypatch.setattr(latency, "_has_fine_cpu_clock", lambda: True)
    monkeypatch.setattr(latency, "gc", SimpleNamespace(collect=lambda: 0))

    def make(ms, load=lambda now: 1, waiting_ms=0, threads=1):
        def run_bare(feed):
            seconds = ms * feed["size"] * load(clock.now) / 1e3
            clock.busy += seconds
            clock.now += seconds + waiting_ms / 1e3

        return SimpleNamespace(run_bare=run_bare, works_on_caller=threads == 1)

    return make


def jitter(spread):
    random = np.random.default_rng(0)
    return lambda now: random.lognormal(0, spread)


def test_a_steady_race_gives_exact_figures_and_ends_early(session):
    timings = time_in_turns({"old": session(4), "new": session(1)}, [FEED], seconds=60)
    timing = timings.of("new", "old")
    assert (timing.p50_ms, timing.p95_ms, timing.delta_ms) == pytest.approx((1, 1, -3))
    assert (timing.speedup, *timing.speedup_ci) == pytest.approx((4, 4, 4))
    assert timing.rounds < 20


@pytest.mark.parametrize(("ms", "wins"), [(8, True), (12, False)])
def test_a_plain_answer_takes_four_rounds(session, ms, wins):
    calls = []
    new, old = session(ms, jitter(0.02)), session(10, lambda now: calls.append(now) or 1)
    assert latency.is_faster(new, old, [FEED], seconds=60) == wins
    assert len(calls) == 2 + 4 * 2


def test_each_shape_has_its_own_timing(session):
    timings = time_in_turns({"old": session(4), "new": session(2)}, [FEED, {"size": 5}], seconds=60)
    assert [timings.of("new", "old", feed).p50_ms for feed in (0, 1, None)] == pytest.approx(
        [2, 10, 6]
    )


def test_pairing_cancels_a_machine_that_slows_down(session):
    def load(now):
        return 1 if now < 0.15 else 3

    timings = time_in_turns({"old": session(4, load), "new": session(2, load)}, [FEED], seconds=60)
    assert np.ptp(timings.rounds["old"]) == pytest.approx(8)
    assert timings.of("new", "old").speedup_ci == pytest.approx((2, 2))


@pytest.mark.parametrize(
    ("threads", "is_fine", "ms"), [(1, True, 2), (2, True, 9), (1, False, 9)], ids=str
)
def test_waiting_for_a_core_is_left_out_where_it_is_known(
    session, monkeypatch, threads, is_fine, ms
):
    monkeypatch.setattr(latency, "_has_fine_cpu_clock", lambda: is_fine)
    timings = time_in_turns({"model": session(2, waiting_ms=7, threads=threads)}, [FEED], seconds=1)
    assert timings.of("model", "model").p50_ms == pytest.approx(ms)


@pytest.mark.parametrize(("readings_per_tick", "is_fine"), [(1, True), (50, False)])
def test_a_cpu_clock_that_ticks_is_not_trusted(monkeypatch, readings_per_tick, is_fine):
    readings = (number // readings_per_tick for number in itertools.count())
    monkeypatch.setattr(latency, "time", SimpleNamespace(thread_time=lambda: next(readings)))
    assert latency._has_fine_cpu_clock.__wrapped__() is is_fine


def test_the_first_call_is_not_timed(session):
    timings = time_in_turns({"cold": session(1, lambda now: 1 if now else 500)}, [FEED], seconds=60)
    assert max(timings.calls["cold"][0]) == pytest.approx(1)


def test_a_slow_model_still_gets_seven_rounds_and_progress_ends_at_one(session):
    shares = []
    timings = time_in_turns({"slow": session(1000)}, [FEED], seconds=1, on_round=shares.append)
    assert len(timings.calls["slow"][0]) == 7
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_one_bad_round_does_not_hide_a_gain_when_time_is_short(session):
    calls = itertools.count()
    new = session(500, lambda now: 3 if next(calls) == 4 else 1)
    timing = time_in_turns({"old": session(1000), "new": new}, [FEED], seconds=1).of("new", "old")
    assert timing.speedup_ci == pytest.approx((2, 2))
    assert 7 < timing.rounds <= 13


@pytest.mark.parametrize(("spread", "noisy"), [(0.01, False), (0.6, True)])
def test_the_control_tells_a_noisy_machine(session, spread, noisy):
    original = session(2, jitter(spread))
    timings = time_in_turns({"original": original, "control": original}, [FEED], seconds=1)
    assert timings.is_noisy("control", "original") is noisy


@pytest.mark.parametrize(("ms", "faster"), [(8, True), (10, False), (12, False)])
def test_only_a_clear_gain_is_faster(session, ms, faster):
    sessions = {"candidate": session(ms, jitter(0.05)), "incumbent": session(10, jitter(0.05))}
    workload = SimpleNamespace(timing_feeds=[FEED])
    job = SimpleNamespace(open=lambda path, library: sessions[path], workload=workload)
    assert Job.is_faster(job, "candidate", "incumbent") is faster


def test_one_bad_round_does_not_hide_the_lead_of_the_fastest(session):
    calls = itertools.count()
    best = session(400, lambda now: 1.5 if next(calls) == 4 else 1)
    timings = time_in_turns(
        {"old": session(1000), "good": session(500), "best": best}, [FEED], seconds=1
    )
    assert timings.of("best", "good").speedup_ci == pytest.approx((1.25, 1.25))


def test_a_search_weighs_a_prompt_as_the_choice_will():
    request, alternatives = [Call({}), Call({}, repeats=32)], [{}, {}]
    assert weights_of(with_a_long_prompt(request)) == [8, 32]
    assert weights_of(with_a_long_prompt(alternatives)) == [0.5, 0.5]
