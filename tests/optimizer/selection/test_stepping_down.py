"""Timing is replaced by a count of INT8 layers, so that no test depends on the machine."""

import re

import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer import artifacts
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.search.cost_model import CostModel
from fusewright.optimizer.search.preference import favouring_int8
from fusewright.optimizer.search.safer_plans import SaferPlans
from tests.graphs import normal, parse_model

# The noisiest branch, through `loud`, clips on inputs beyond those that calibration saw.
BRANCHES = """
g (float[1, 16, 6, 6] x, float[1, 16, 6, 6] loud) => (float[1, 16, 6, 6] y) {
    a = Conv(x, w)  b = Relu(a)  c = Conv(b, w)  d = Tanh(c)
    e = Conv(loud, v)  f = Sin(e)  y = Sum(d, f)
}
"""


@pytest.fixture(autouse=True)
def _int8_always_wins(monkeypatch, even_layer_times):
    costs = CostModel.costs
    monkeypatch.setattr(CostModel, "costs", lambda cost_model: favouring_int8(costs(cost_model)))
    monkeypatch.setattr(
        "fusewright.optimizer.search.native._timed", lambda p, _, costs, builder: (p, costs)
    )
    for module in ("choice", "stepping_down"):
        monkeypatch.setattr(f"fusewright.optimizer.selection.{module}.beats", lambda *_: True)
    monkeypatch.setattr("fusewright.optimizer.selection.choice._best", most_in_int8)
    monkeypatch.setattr(
        "fusewright.optimizer.selection.delivery._is_slower", lambda *_, **__: False
    )


def most_in_int8(candidates, timings):
    return max(candidates, key=lambda each: len(each.plan.quantized) if each.plan else 0)


def job(folder, louder, **options):
    model = parse_model(BRANCHES, w=normal(16, 16, 1, 1, scale=0.2), v=normal(16, 16, 1, 1) / 2)
    np.savez(folder / "c.npz", x=normal(60, 16, 6, 6), loud=normal(60, 16, 6, 6, seed=1))
    loud = normal(30, 16, 6, 6, seed=1) * np.float32(louder)
    np.savez(folder / "e.npz", x=normal(30, 16, 6, 6), loud=loud)
    samples = {"calibration": folder / "c.npz", "evaluation": folder / "e.npz"}
    source = save_model(model, folder / "source.onnx")
    return optimizer.optimize(source, folder / "out", options=options, **samples), source, samples


def test_both_models_step_down_to_a_plan_that_meets_the_budget_and_replays(tmp_path):
    report, source, samples = job(tmp_path, 3)
    assert [layer.precision for layer in report.layers] == ["int8", "int8", "fp32"]
    for model in (report.summary, report.summary.native):
        assert model.outcome == "quantized"
        assert model.sqnr_db > 18
        assert any(f"to the safer plan '{model.candidate}'" in note for note in report.notes)
    assert sum(each.verdict.startswith("Gave way") for each in report.candidates) == 2
    assert not any("too few to tell" in note for note in report.notes)

    optimizer.optimize(source, tmp_path / "again", plan=tmp_path / "out/plan.json", **samples)
    for name in (artifacts.MODEL, artifacts.NATIVE_MODEL):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "out" / name).read_bytes()


def test_a_miss_within_the_interval_steps_down_too_and_is_called_uncertain(tmp_path):
    louder = np.r_[3.0, np.ones(29)].reshape(-1, 1, 1, 1)
    reached = job(tmp_path, louder, native=False, accuracy={"min_sqnr_db": 5})[0].summary.sqnr_db
    report, *_ = job(tmp_path, louder, native=False, accuracy={"min_sqnr_db": reached + 0.2})
    assert report.gate.passed
    assert report.summary.outcome == "quantized"
    assert any("30 evaluation samples are too few to tell" in note for note in report.notes)


def test_a_winner_that_clearly_misses_and_has_no_safer_plan_is_withdrawn(tmp_path, monkeypatch):
    monkeypatch.setattr(SaferPlans, "below", lambda *_: ())
    report, *_ = job(tmp_path, 3)
    assert report.summary.outcome != "quantized" and report.summary.native is None
    assert report.gate.passed
    said = r"not delivered: it misses min_sqnr_db with -?[\d.]+ on the 30 evaluation samples"
    assert re.search(said, " ".join(report.notes))


def test_a_demanded_format_does_not_step_down_and_the_disagreement_is_at_the_top(tmp_path):
    report, *_ = job(tmp_path, 3, native=False, precision="int8")
    assert not report.gate.passed
    (caution,) = report.cautions
    assert f"the 30 evaluation samples give {report.summary.sqnr_db:.1f} dB" in caution


def test_figures_that_agree_get_no_caution(tmp_path):
    report, *_ = job(tmp_path, 1, native=False)
    assert [layer.precision for layer in report.layers] == ["int8"] * 3
    assert not report.cautions


def test_a_model_without_float_outputs_is_not_held_to_an_sqnr(tmp_path):
    graph = """g (float[1, 16, 6, 6] x) => (bool[1, 16, 6, 6] y) {
        a = Conv(x, w)  b = Conv(a, w)  y = Greater(b, zero)
    }"""
    model = parse_model(graph, w=normal(16, 16, 1, 1, scale=0.25), zero=0.0)
    np.savez(tmp_path / "c.npz", x=normal(60, 16, 6, 6))
    source, out = save_model(model, tmp_path / "source.onnx"), tmp_path / "out"
    report = optimizer.optimize(
        source, out, calibration=tmp_path / "c.npz", options={"native": False}
    )
    assert report.summary.outcome == "quantized"
    assert not any("min_sqnr_db" in note for note in report.notes)
