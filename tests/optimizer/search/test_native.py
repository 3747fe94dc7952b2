"""The choice of kernels, under made-up timings."""

import json

import numpy as np
import onnx_ir as ir
import pytest

import optimizer
from optimizer import artifacts
from optimizer.graph.files import save_model
from optimizer.measure.profile import Profiler
from optimizer.search import native
from tests.graphs import normal, parse_model

LAYERS = ("first", "second")


@pytest.fixture
def run_job(tmp_path, monkeypatch):
    """Takes each layer's time as a function of its name and its node."""
    model = parse_model(
        """g (float[1, 16, 8, 8] x) => (float[1, 16, 4, 4] y) {
            a = Conv(x, w)  b = Relu(a)  y = Conv(b, w)
        }""",
        w=normal(16, 16, 3, 3, scale=0.1),
    )
    model.graph[0].name, model.graph[2].name = LAYERS
    np.savez(tmp_path / "samples.npz", x=normal(20, 16, 8, 8))

    def run(time_of, out="out", **arguments):
        def compare(self, paths, ops_library=None):
            graphs = [ir.load(path).graph for path in paths]
            return [{name: time_of(name, graph.node(name)) for name in LAYERS} for graph in graphs]

        monkeypatch.setattr(native, "_with_narrow_weights", lambda best, bench: best)
        monkeypatch.setattr(Profiler, "compare", compare)
        report = optimizer.optimize(
            save_model(model, tmp_path / "model.onnx"),
            tmp_path / out,
            calibration=tmp_path / "samples.npz",
            options={"precision": "int8", "time_budget_s": 60},
            **arguments,
        )
        plan = json.loads((tmp_path / out / artifacts.PLAN).read_text())
        return report.native_verification, plan["native"]["kernels"]

    return run


def test_winograd_is_used_where_it_measures_faster_and_a_replay_keeps_it(run_job, tmp_path):
    def time_of(name, node):
        is_winograd = node.attributes.get_string("algorithm") == "winograd"
        return {"first": 0.5, "second": 0.99}[name] if is_winograd else 1.0

    verification, kernels = run_job(time_of)
    assert kernels == {"first": "winograd"}
    assert [c.kernel for c in verification.layers][-2:] == ["Int8Conv, Winograd", "Int8Conv"]

    run_job(lambda name, node: 1.0, "again", plan=tmp_path / "out" / artifacts.PLAN)
    first, again = (tmp_path / out / artifacts.NATIVE_MODEL for out in ("out", "again"))
    assert first.read_bytes() == again.read_bytes()


@pytest.mark.parametrize("whole_model_agrees", [True, False])
def test_a_layer_goes_to_the_runtime_if_that_is_faster(run_job, monkeypatch, whole_model_agrees):
    monkeypatch.setattr(native, "is_faster", lambda *arguments: whole_model_agrees)
    verification, kernels = run_job(lambda name, node: 2 if node.domain and name == "second" else 1)
    assert kernels == ({"second": "runtime"} if whole_model_agrees else {})
    reasons = [item.reason for item in verification.declined]
    assert reasons == ["ONNX Runtime's own kernel measured faster"] * whole_model_agrees
