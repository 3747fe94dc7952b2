"""The gate against an earlier job. Latencies are scripted, so nothing depends on the machine."""

import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.gate.regression import regression_check
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.measure import slowdown
from fusewright.optimizer.report import Estimate, Regression
from tests.graphs import normal, parse_model
from tests.optimizer.reports import make_timing
from tests.optimizer.timings import timings_from

NET = "g (float[N, 8] {x}) => (float[N, 4] y) {{ y = MatMul({x}, w) }}"
FUSE_ONLY = {"precision": "fp32", "time_budget_s": 5}


def write_net(path, x="x", seed=0):
    return save_model(parse_model(NET.format(x=x), w=normal(8, 4, seed=seed)), path)


def script_timed(monkeypatch, *ratios):
    """Each timing gives the new model these latencies over the old one's, by round and feed."""
    timed = []

    def time_in_turns(sessions, feeds, *_):
        new = np.array(ratios[min(len(timed), len(ratios) - 1)], float).reshape(-1, len(feeds))
        timed.append(sessions)
        rounds = {
            "original": np.ones_like(new),
            "control": np.ones_like(new),
            "model.onnx": new,
        }
        return timings_from(rounds)

    monkeypatch.setattr(slowdown, "time_in_turns", time_in_turns)
    return timed


def run(folder, **gate):
    options = {"time_budget_s": 5, "gate": gate}
    model, out = write_net(folder / "net.onnx"), folder / "out"
    report = optimizer.optimize(model, out, baseline=folder / "old", options=options)
    return report, report.gate.checks[-1]


def test_a_slower_model_fails_in_every_report(tmp_path, monkeypatch):
    write_net(tmp_path / "old/model.onnx", seed=1)
    (tmp_path / "old/libfusewright_ops.so").write_text("This would not load.")
    timed = script_timed(monkeypatch, np.linspace(1.18, 1.22, 9))
    report, check = run(tmp_path, baseline_job="job-1", max_regression_pct=10)
    assert (check.name, check.passed, report.gate.passed) == ("max_regression_pct", False, False)
    assert check.value == pytest.approx(20)
    assert check.interval == pytest.approx((18.5, 21.5))
    assert (report.regression.job, len(timed)) == ("job-1", 1)
    junit = ElementTree.parse(tmp_path / "out/junit.xml")
    assert "+18.5% to +21.5%" in junit.find(".//testcase[@name='max_regression_pct']/failure").text
    for name in ("report.md", "report.html"):
        assert "+18.5% to +21.5%" in (tmp_path / "out" / name).read_text()


def test_the_same_file_cannot_regress(tmp_path):
    optimizer.optimize(write_net(tmp_path / "net.onnx"), tmp_path / "old", options=FUSE_ONLY)
    shutil.copytree(tmp_path / "old", tmp_path / "out")
    options = FUSE_ONLY | {"gate": {"max_regression_pct": 0}}
    out = tmp_path / "out"
    report = optimizer.optimize(tmp_path / "net.onnx", out, baseline=out, options=options)
    assert report.regression.identical
    assert (report.gate.checks[-1].value, report.gate.passed) == (0, True)


@pytest.mark.parametrize(
    ("prepare", "reason"),
    [
        (lambda path: None, "has no model.onnx"),
        (lambda path: path.write_text("junk"), "cannot be run"),
        (lambda path: write_net(path, x="pixels"), "takes the inputs 'pixels', not 'x'"),
    ],
    ids=["missing", "damaged", "other inputs"],
)
def test_a_baseline_that_cannot_be_timed_fails_the_gate_not_the_job(tmp_path, prepare, reason):
    (tmp_path / "old").mkdir()
    prepare(tmp_path / "old/model.onnx")
    _, check = run(tmp_path)
    assert (check.name, check.value, check.passed) == ("max_regression_pct", None, False)
    assert reason in check.detail
    assert (tmp_path / "out/model.onnx").is_file()


@pytest.mark.parametrize(
    ("gate", "folder", "complaint"),
    [
        ({"baseline_job": "job-1"}, None, "names a job of the service"),
        ({"max_regression_pct": 3}, None, "needs a baseline"),
        ({}, "nowhere", "is not a folder"),
    ],
)
def test_a_missing_baseline_is_refused_before_any_work(tmp_path, gate, folder, complaint):
    baseline = folder and tmp_path / folder
    with pytest.raises(InvalidOptionsError, match=complaint):
        optimizer.optimize("absent.onnx", tmp_path, baseline=baseline, options={"gate": gate})


@pytest.mark.parametrize(
    ("given", "percent", "interval", "passed", "is_in_doubt"),
    [
        (None, 8, (2, 14), True, True),
        (None, 8, (6, 10), False, False),
        (5, 8, (2, 14), False, True),
        (5, 4, (-2, 14), True, True),
        (0, -3, (-4, -2), True, False),
    ],
)
def test_what_noise_may_fail(given, percent, interval, passed, is_in_doubt):
    regression = Regression(
        artifact="model.onnx",
        percent=Estimate(value=percent, interval=interval, samples=13),
        before=make_timing(10),
        after=make_timing(10 + percent / 10),
    )
    check = regression_check(regression, given)
    assert (check.passed, "another run may differ" in check.detail) == (passed, is_in_doubt)


def test_doubt_buys_more_rounds_but_not_for_ever(monkeypatch):
    unsure = np.linspace(0.9, 1.2, 7)
    script_timed(monkeypatch, unsure, [1.0] * 30)
    assert slowdown.slowdown(slowdown.time_pair(None, None, [{}], 1, 5), 0).samples == 37
    script_timed(monkeypatch, unsure)
    assert slowdown.slowdown(slowdown.time_pair(None, None, [{}], 1, 5), 0).samples == 21


def test_a_gain_at_one_shape_hides_no_loss_at_another(monkeypatch):
    feeds = [{"x": np.zeros((32, 8))}, {"x": np.zeros((1, 8))}]
    script_timed(monkeypatch, [[0.5, 1.3]] * 7)
    regression = slowdown.regression_in(
        slowdown.time_pair(None, None, feeds, 1, 5), feeds, 5, "model.onnx", None
    )
    assert (regression.percent.value, regression.shapes) == (pytest.approx(30), {"x": [1, 8]})


def test_a_noisy_shape_does_not_hide_one_that_is_surely_slower():
    old = np.full((9, 2), 10.0)
    new = np.column_stack([np.full(9, 12.0), np.linspace(8, 17, 9)])
    rounds = {"original": old, "control": old, "model.onnx": new}
    timings = timings_from(rounds)
    percent = slowdown.regression_in(timings, [{}, {}], 5, "model.onnx", None).percent
    assert percent.interval == pytest.approx((20, 20))
