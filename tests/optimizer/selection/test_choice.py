from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fusewright.optimizer.findings import Collapsed, Slower, Withdrawn
from fusewright.optimizer.options import Options
from fusewright.optimizer.reporting.candidates import verdicts_of
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.selection.benchmark import Benchmark
from fusewright.optimizer.selection.choice import beats, choose
from tests.optimizer.timings import timings_from


def timings_of(times):
    rounds = {name: np.broadcast_to(np.asarray(ms, float), (9, 2)) for name, ms in times.items()}
    return timings_from(rounds)


def pick(precision="auto", dropped_outputs=(), megabytes=None, in_int8=None, **entries):
    """Each entry is milliseconds (or a table of them), noise, and how it misses the budget."""
    candidates, times = [], {}
    for name, (ms, noise, *missed) in ({"original": (10, 0), "fused": (10, 0)} | entries).items():
        model = None if name in ("original", "fused") else object()
        library = Path("ops.so") if name == "native" else None
        assessment = SimpleNamespace(noise=noise, steering={})
        size = int(1e6 * (megabytes or {}).get(name, 40))
        plan = in_int8 and model and SimpleNamespace(quantized=range(in_int8[name]))
        candidates.append(
            Candidate(name, Path(name), assessment, missed, plan, model, library, size_bytes=size)
        )
        times[name] = ms
    job = SimpleNamespace(
        options=Options(precision=precision),
        format="int8",
        replay=None,
        is_format_demanded=precision != "auto",
        workload=SimpleNamespace(
            source=SimpleNamespace(dropped_outputs=dropped_outputs, size_bytes=40_000_000)
        ),
    )
    return choose(job, Benchmark(candidates, timings_of(times), {}))


def test_the_fastest_within_the_budget_wins():
    choice = pick(wild=(3, 9, Collapsed(2)), quick=(5, 2), careful=(7, 1))
    assert choice.portable.name == "quick"
    verdicts = verdicts_of(SimpleNamespace(choice=choice, findings=[]))
    assert verdicts["wild"] == "Outside the budget: 2 output channels became constant."
    assert verdicts["careful"] == "Slower than model.onnx."


@pytest.mark.parametrize(("precision", "winner"), [("int8", "whole"), ("auto", "part")])
def test_whoever_asks_for_int8_gets_every_layer_that_the_budget_allows(precision, winner):
    choice = pick(precision, in_int8={"whole": 2, "part": 1}, whole=(5, 2), part=(5, 1))
    assert choice.portable.name == winner


def test_verdicts_follow_a_withdrawal():
    choice = pick(quick=(5, 2), careful=(7, 1))
    found = [Withdrawn("quick", Slower(), "fused")]
    verdicts = verdicts_of(SimpleNamespace(choice=choice, findings=found))
    assert verdicts["quick"] == "Withdrawn: timed afresh, it was slower than the original."
    assert verdicts["careful"] == "Slower than 'quick', which was withdrawn."
    assert verdicts["fused"].startswith("Delivered in place of")


@pytest.mark.parametrize(("size", "winner"), [(10.5, "careful"), (25, "quick")])
def test_a_near_tie_does_not_go_to_a_much_larger_model(size, winner):
    choice = pick(quick=(5, 2), careful=(5.05, 1), megabytes={"quick": 10, "careful": size})
    assert choice.portable.name == winner


@pytest.mark.parametrize(
    ("ms", "size", "winner"), [(10.1, 11, "table"), (10.5, 11, "fused"), (10, 30, "fused")]
)
def test_a_far_smaller_model_wins_if_it_is_no_slower(ms, size, winner):
    assert pick(table=(ms, 1), megabytes={"table": size}).portable.name == winner


def test_among_near_ties_the_most_accurate_wins():
    assert pick(quick=(5, 2), careful=(5.05, 1)).portable.name == "careful"


@pytest.mark.parametrize(
    "ms",
    [12, 9.9, [[5]] * 6 + [[11]] * 3, [2, 12]],
    ids=["slower", "within 2%", "interval reaches below", "slower at one shape"],
)
def test_auto_delivers_float_unless_int8_is_clearly_faster(ms):
    assert pick(int8=(ms, 1)).portable.name == "fused"


def test_int8_must_also_beat_the_fused_model():
    assert pick(fused=(4, 0), int8=(6, 1)).portable.name == "fused"


def test_a_fusion_that_is_slower_gives_way_to_the_original():
    assert pick(fused=(11, 0)).portable.name == "original"
    assert pick("fp32", fused=(11, 0)).portable.name == "fused"
    assert pick(dropped_outputs=["auxiliary"], fused=(11, 0)).portable.name == "fused"


def test_int8_on_demand_is_delivered_even_if_slower_or_outside_the_budget():
    assert pick("int8", slow=(20, 1)).portable.name == "slow"
    assert pick("int8", bad=(5, 9, "x"), better=(8, 3, "x")).portable.name == "better"


@pytest.mark.parametrize(
    ("precision", "native", "delivered"),
    [
        ("auto", (4, 1), True),
        ("auto", (5, 1), False),
        ("auto", (4, 9, "x"), False),
        ("int8", (9, 9, "x"), True),
    ],
)
def test_when_the_native_model_is_delivered(precision, native, delivered):
    assert (pick(precision, int8=(5, 1), native=native).native is not None) == delivered


@pytest.mark.parametrize(
    ("first_ms", "second_ms", "delivered"),
    [
        ([[4]] * 4 + [[5.5]] * 5, 4, True),
        ([[4]] * 4 + [[5.5]] * 5, 5, False),
        ([[4.8]] * 6 + [[4.95]] * 3, 4.8, True),
        (5, 4, False),
    ],
    ids=["hidden by noise", "no gain after all", "a small lead", "settled without one"],
)
def test_a_native_model_in_doubt_is_timed_again(monkeypatch, first_ms, second_ms, delivered):
    def time_again(job, pair):
        return timings_of({pair[0].name: 5, pair[1].name: second_ms})

    monkeypatch.setattr("fusewright.optimizer.selection.choice.time_candidates", time_again)
    assert (pick(int8=(5, 1), native=(first_ms, 1)).native is not None) == delivered


@pytest.mark.parametrize(
    ("prefill", "are_phases", "wins"), [(110, True, True), (150, True, False), (110, False, False)]
)
def test_a_phase_may_be_slower_only_if_the_others_win_far_more_back(prefill, are_phases, wins):
    times = {"original": [100, 10], "int8": [prefill, 5]}
    timings = replace(timings_of(times), weights=[1, 32], are_phases=are_phases)
    assert timings.of("int8", "original").speedup == pytest.approx(420 / (prefill + 160))
    assert beats("int8", "original", timings) == wins
