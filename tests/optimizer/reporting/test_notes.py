from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fusewright.optimizer import artifacts
from fusewright.optimizer.findings import OutsideLimit
from fusewright.optimizer.report import Estimate, Fidelity
from fusewright.optimizer.reporting.notes import on_the_benchmark
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.selection.benchmark import Benchmark
from tests.optimizer.reports import make_fidelity
from tests.optimizer.timings import timings_from

MISS = OutsideLimit("min_sqnr_db", 18, Estimate(value=14, interval=(13, 15), samples=20))


def notes_on(delivered, **entries):
    """Each entry is milliseconds, decibels, and how it misses the budget."""
    candidates, rounds = {}, {}
    for name, (ms, db, *missed) in ({"original": (10, 150), "fused": (6, 150)} | entries).items():
        model = None if name in ("original", "fused") else object()
        assessment = SimpleNamespace(noise=10 ** (-db / 10), fidelity=Fidelity(**make_fidelity(db)))
        candidates[name] = Candidate(name, Path(name), assessment, missed, None, model)
        rounds[name] = np.full((9, 1), float(ms))
    timings = timings_from(rounds)
    models = {artifacts.MODEL: SimpleNamespace(candidate=candidates[delivered])}
    benchmark = Benchmark([*candidates.values()], timings, {})
    delivery = SimpleNamespace(models=models, findings=[], benchmark=benchmark)
    return " ".join(on_the_benchmark(delivery, "int8"))


@pytest.mark.parametrize(
    ("delivered", "ms", "rival"),
    [("fused", 7, "the fused model"), ("original", 11, "the original")],
)
def test_a_float_result_names_what_int8_lost_to(delivered, ms, rival):
    said = notes_on(delivered, careful=(ms, 30), wild=(12, 14, MISS))
    assert f"No INT8 model was clearly faster than {rival}, at any accuracy" in said
    assert "looser" not in said


@pytest.mark.parametrize("delivered", ["fused", "careful"])
def test_the_notes_say_what_a_looser_budget_would_buy(delivered):
    said = notes_on(delivered, careful=(6, 30), wild=(4, 14, MISS))
    missed = "the expected sqnr_db of 14 misses min_sqnr_db 18"
    assert f"'wild' is 1.50x as fast as model.onnx, but {missed}." in said
    assert "at any accuracy" not in said


@pytest.mark.parametrize("wild", [(5.7, 14, MISS), (3, 1, MISS)], ids=["small gain", "ruined"])
def test_a_looser_budget_is_not_urged_for_nothing(wild):
    assert "looser" not in notes_on("careful", careful=(6, 30), wild=wild)
