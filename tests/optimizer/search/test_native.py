"""The choice of kernels, under made-up timings."""

import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest

from fusewright import optimizer
from fusewright.optimizer import artifacts
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.profile import Profiler
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.plan import DYNAMIC, FLOAT
from fusewright.optimizer.search import algorithms, mixed_precision, native
from fusewright.optimizer.search.builder import Builder
from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated

LAYERS = ("first", "second")


@pytest.fixture
def run_job(tmp_path, monkeypatch):
    """Takes each layer's time as a function of its name and its node."""
    model = parse_model(
        """g (float[1, 32, 8, 8] x) => (float[1, 32, 4, 4] y) {
            a = Conv(x, w)  b = Relu(a)  y = Conv(b, w)
        }""",
        w=normal(32, 32, 3, 3, scale=0.1),
    )
    model.graph[0].name, model.graph[2].name = LAYERS
    np.savez(tmp_path / "samples.npz", x=normal(20, 32, 8, 8))

    def run(time_of, out="out", plan=None, **options):
        def compare(self, paths, ops_library=None):
            graphs = [ir.load(path).graph for path in paths]
            return [{name: time_of(name, graph.node(name)) for name in LAYERS} for graph in graphs]

        monkeypatch.setattr(native, "_with_narrow_weights", lambda best, builder: best)
        monkeypatch.setattr(Profiler, "compare", compare)
        return optimizer.optimize(
            save_model(model, tmp_path / "model.onnx"),
            tmp_path / out,
            calibration=tmp_path / "samples.npz",
            options={"precision": "int8", "time_budget_s": 60, **options},
            plan=plan,
        )

    return run


def native_plan(folder):
    return json.loads((folder / "out" / artifacts.PLAN).read_text())["native"]


def planned_kernels(folder):
    return native_plan(folder)["kernels"]


def test_winograd_is_used_where_it_measures_faster_and_a_replay_keeps_it(run_job, tmp_path):
    def time_of(name, node):
        is_winograd = node.attributes.get_string("algorithm") == "winograd"
        return {"first": 0.5, "second": 0.99}[name] if is_winograd else 1.0

    verification = run_job(time_of).native_verification
    assert planned_kernels(tmp_path) == {"first": "winograd"}
    assert [c.kernel for c in verification.layers][-2:] == ["Int8Conv, Winograd", "Int8Conv"]

    run_job(lambda name, node: 1.0, "again", plan=tmp_path / "out" / artifacts.PLAN)
    first, again = (tmp_path / out / artifacts.NATIVE_MODEL for out in ("out", "again"))
    assert first.read_bytes() == again.read_bytes()


@pytest.mark.parametrize(
    ("options", "in_int16"),
    [
        ({"accuracy": {"min_sqnr_db": 60}}, ["first", "second"]),
        ({"accuracy": {"min_sqnr_db": 60}, "exclude": ["first"]}, ["second"]),
        ({"accuracy": {"min_sqnr_db": 100}}, []),
    ],
)
def test_int16_serves_where_int8_misses_the_budget(
    run_job, tmp_path, monkeypatch, options, in_int16
):
    def time_of(name, node):
        if node.attributes.get_string("algorithm") == "int16":
            return 0.5
        return 0.25 if node.op_type.startswith("Int8") else 1.0

    found = []
    search = mixed_precision.search_native
    monkeypatch.setattr(
        mixed_precision, "search_native", lambda *given: found.append(search(*given)) or found[0]
    )
    run_job(time_of, precision="auto", **options)
    [best], _ = found[0]
    assert (best.plan.int16, best.plan.quantized, list(best.shortfalls)) == (in_int16, [], [])


def test_a_layer_that_a_safer_plan_takes_out_of_int8_multiplies_in_int16(run_job, monkeypatch):
    def time_of(name, node):
        is_rounded = node.attributes.get_string("algorithm") == "int16"
        return 0.5 if is_rounded else 0.25 if node.op_type.startswith("Int8") else 1.0

    def search(*given):
        [best], safer = real(*given)
        plans.extend([best.plan, *(each.plan for each in safer.below(best, share=1e-3))])
        return [best], safer

    plans, real = [], mixed_precision.search_native
    monkeypatch.setattr(mixed_precision, "search_native", search)
    run_job(time_of, precision="auto")
    assert [(plan.quantized, plan.int16) for plan in plans] == [
        ([*LAYERS], []),
        ([], [*LAYERS]),
        ([], []),
    ]


@pytest.mark.parametrize(("misses", "chosen"), [(False, ["first"]), (True, [])])
def test_winograd_rounds_to_bytes_where_it_gains_and_the_budget_allows(
    run_job, tmp_path, monkeypatch, misses, chosen
):
    def time_of(name, node):
        return {"first": 0.5, "second": 0.9}[name] if "ByteWinograd" in node.op_type else 1.0

    def attempt(self, plan, native=False):
        found = real(self, plan, native)
        return replace(found, shortfalls=["noise"]) if misses and plan.byte_winograd else found

    real = Builder.attempt
    monkeypatch.setattr(Builder, "attempt", attempt)
    monkeypatch.setattr(algorithms, "_FEWEST_FOR_BYTES", 32)
    library = SimpleNamespace(instruction_set="avx_vnni")
    monkeypatch.setattr(algorithms, "describe_library", lambda path: library)
    run_job(time_of)
    assert native_plan(tmp_path)["byte_winograd"] == chosen


@pytest.mark.parametrize(
    ("float_nodes", "reader", "rounds"),
    [([], DYNAMIC, True), (["scores.node"], DYNAMIC, False), ([], FLOAT, False)],
)
def test_attention_rounds_unless_it_is_excluded_or_its_reader_must_be_exact(
    tmp_path, float_nodes, reader, rounds
):
    model = parse_model(
        """g (float[1, 6, 2, 4] x) => (float[1, 6, 8] y, float[1, 6, 2, 4] z) {
            q = Transpose<perm=[0,2,1,3]>(x)  k = Transpose<perm=[0,2,3,1]>(x)
            v = Transpose<perm=[0,2,1,3]>(x)  scores = MatMul(q, k)  shares = Softmax(scores)
            mixed = MatMul(shares, v)  joined = Transpose<perm=[0,2,1,3]>(mixed)
            rows = Reshape(joined, sizes)  y = MatMul(rows, w)  z = MatMul(x, other)
        }""",
        sizes=[1, 6, 8],
        w=normal(8, 8),
        other=normal(4, 4),
    )
    net = Calibrated(model, tmp_path)
    plan = net.plan({"y": reader, "z": DYNAMIC}).model_copy(update={"float_nodes": float_nodes})
    lowered = lower(net.quantizer.build(plan)).model
    assert (
        algorithms.with_every_other_algorithm(plan, lowered, net).int16 == ["shares.node"] * rounds
    )


@pytest.mark.parametrize("whole_model_agrees", [True, False])
def test_a_layer_goes_to_the_runtime_if_that_is_faster(
    run_job, tmp_path, monkeypatch, whole_model_agrees
):
    monkeypatch.setattr(Job, "is_faster", lambda *arguments: whole_model_agrees)
    report = run_job(lambda name, node: 2 if node.domain and name == "second" else 1)
    assert planned_kernels(tmp_path) == ({"second": "runtime"} if whole_model_agrees else {})
    reasons = [item.reason for item in report.native_verification.declined]
    assert reasons == ["ONNX Runtime's own kernel measured faster"] * whole_model_agrees


def test_a_native_model_in_float_is_a_candidate_and_is_not_called_quantized(run_job):
    report = run_job(lambda name, node: 1.0, accuracy={"min_sqnr_db": 90}, precision="auto")
    [candidate] = [each for each in report.candidates if each.native]
    assert (candidate.name, candidate.precision) == ("native float", "fp32")
    assert candidate.within_budget
    assert report.summary.native is None or report.summary.native.outcome == "fused"
