from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from optimizer import artifacts
from optimizer.evidence import sentences
from optimizer.measure.latency import Laps
from optimizer.report import Fidelity, Summary
from optimizer.search.contender import Contender
from optimizer.search.contest import Contest
from tests.optimizer.reports import make_fidelity, make_summary

MISS = "the expected sqnr_db of 14 misses min_sqnr_db 18"


def notes(delivered, **entries):
    """Each entry is milliseconds, decibels, and how it misses the budget."""
    contenders, rounds = {}, {}
    for name, (ms, db, *missed) in ({"original": (10, 150), "fused": (6, 150)} | entries).items():
        model = None if name in ("original", "fused") else object()
        assessment = SimpleNamespace(noise=10 ** (-db / 10), fidelity=Fidelity(**make_fidelity(db)))
        contenders[name] = Contender(name, Path(name), assessment, missed, None, model)
        rounds[name] = np.full((9, 1), float(ms))
    laps = Laps(rounds, {name: table.T.tolist() for name, table in rounds.items()})
    models = {artifacts.MODEL: SimpleNamespace(contender=contenders[delivered])}
    delivery = SimpleNamespace(models=models, verdicts={})
    return " ".join(sentences.notes(Contest([*contenders.values()], laps, {}), delivery, []))


@pytest.mark.parametrize(
    ("delivered", "ms", "rival"),
    [("fused", 7, "the fused float model"), ("original", 11, "the original")],
)
def test_a_float_result_names_what_int8_lost_to(delivered, ms, rival):
    said = notes(delivered, careful=(ms, 30), wild=(12, 14, MISS))
    assert f"No INT8 model was clearly faster than {rival}, at any accuracy" in said
    assert "looser" not in said


@pytest.mark.parametrize("delivered", ["fused", "careful"])
def test_the_notes_say_what_a_looser_budget_would_buy(delivered):
    said = notes(delivered, careful=(6, 30), wild=(4, 14, MISS))
    assert f"'wild' is 1.50x as fast as model.onnx, but {MISS}." in said
    assert "at any accuracy" not in said


@pytest.mark.parametrize("wild", [(5.7, 14, MISS), (3, 1, MISS)], ids=["small gain", "ruined"])
def test_a_looser_budget_is_not_urged_for_nothing(wild):
    assert "looser" not in notes("careful", careful=(6, 30), wild=wild)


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
    job = SimpleNamespace(
        clock=SimpleNamespace(cut_short=[]), options=SimpleNamespace(precision="auto"), limits=[]
    )
    original = SimpleNamespace(assessment=SimpleNamespace(steering={}, fidelity=summary.fidelity))
    said = list(sentences.warnings(job, Contest([original], None, {}), summary))
    assert any("Send 100 or more" in warning for warning in said) == warned
