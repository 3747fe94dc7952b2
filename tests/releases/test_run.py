"""The report, the plan and the native model that each release wrote."""

import json
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest

from fusewright import Report, optimize
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.reporting.render.junit import render_junit
from fusewright.optimizer.reporting.render.markdown import render_markdown
from fusewright.optimizer.reporting.render.page import render_html
from tests.releases.differences import lost


def answers(model, release, library=None):
    options = onnxruntime.SessionOptions()
    if library:
        options.register_custom_ops_library(str(library))
    with np.load(release / "inputs/samples.npz") as samples:
        return onnxruntime.InferenceSession(model, options).run(None, dict(samples))[0]


def sqnr_db(original, delivered):
    signal = np.square(original - original.mean(axis=0)).sum()
    return 10 * np.log10(signal / np.square(original - delivered).sum())


def test_the_report_opens_whole_and_is_rendered(release):
    stored = json.loads((release / "run/report.json").read_text())

    report = Report.model_validate(stored)

    assert lost(stored, report.model_dump(mode="json")) == []
    page, sqnr = render_html(report), f"{stored['summary']['sqnr_db']:.1f}"
    assert sqnr in page and sqnr in render_markdown(report)
    assert all(layer["name"] in page for layer in stored["layers"])
    cases = ElementTree.fromstring(render_junit(report)).iter("testcase")
    assert {check["name"] for check in stored["gate"]["checks"]} <= {c.get("name") for c in cases}


@pytest.mark.parametrize("with_kernels", [True, False], ids=["on_todays_kernels", "without_them"])
def test_the_native_model_runs(release, with_kernels):
    model = release / "run/model.native.onnx"
    assert any(node.domain for node in onnx.load(model).graph.node)

    got = answers(model, release, library_path() if with_kernels else None)

    # The report's figure is of a few of these samples.
    then = json.loads((release / "run/report.json").read_text())["summary"]["native"]["sqnr_db"]
    original = answers(release / "inputs/model.onnx", release)
    assert sqnr_db(original, got) > then - 2


def test_the_plan_rebuilds_the_same_models(release, tmp_path):
    inputs, run = release / "inputs", release / "run"

    optimize(
        inputs / "model.onnx",
        tmp_path,
        calibration=inputs / "samples.npz",
        plan=run / "plan.json",
        options={"precision": "int8"},
    )

    assert onnx.load(tmp_path / "model.onnx").graph == onnx.load(run / "model.onnx").graph
    # The ops of a native model are written anew with each version of the kernels' interface.
    then, now = (answers(f / "model.native.onnx", release, library_path()) for f in (run, tmp_path))
    np.testing.assert_allclose(now, then, atol=1e-5)
