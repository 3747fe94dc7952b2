"""Whole jobs on tiny models. Nothing here depends on which candidate is faster."""

import json

import numpy as np
import onnx
import pytest

from fusewright import optimizer
from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import InvalidOptionsError, InvalidSamplesError
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.job import take_in
from fusewright.optimizer.options import Options
from fusewright.optimizer.process.progress import Stage, Tracker
from fusewright.optimizer.quantization.plan import FLOAT, PlanFile, PointPlan
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal, parse_model

RESIDUAL = """
g (float[N, 8, H, 6] x) => (float[N, 10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1)
    b = BatchNormalization(a, gamma, beta, mean, variance)
    c = Relu(b)
    d = Conv(c, w2)  e = Add(d, c)  f = Relu(e)
    h = GlobalMaxPool(f)  i = Flatten(h)
    y = Gemm(i, w3)
}
"""


def write_inputs(folder, model, **arrays):
    np.savez(folder / "samples.npz", **arrays)
    return save_model(model, folder / "source.onnx"), folder / "samples.npz"


@pytest.fixture(scope="module")
def residual(tmp_path_factory):
    model = parse_model(
        RESIDUAL,
        w1=normal(16, 8, 3, 3, scale=0.1),
        w2=normal(16, 16, 1, 1, scale=0.2),
        w3=normal(16, 10),
        gamma=np.linspace(0.5, 2, 16),
        beta=normal(16, scale=0.1),
        mean=normal(16, seed=1, scale=0.1),
        variance=np.linspace(2, 0.5, 16),
    )
    model.metadata_props["author"] = "a team"
    return write_inputs(tmp_path_factory.mktemp("residual"), model, x=normal(60, 8, 6, 6))


@pytest.fixture(scope="module")
def int8_job(residual, tmp_path_factory):
    out, progress = tmp_path_factory.mktemp("int8"), []
    shapes = [{"x": [1, 8, 6, 6]}, {"x": [4, 8, 12, 6]}]
    report = optimizer.optimize(
        residual[0],
        out,
        calibration=residual[1],
        options={"precision": "int8", "shapes": shapes, "seed": 3},
        metric=optimizer.CustomMetric("closeness", lambda a, b: -np.abs(a["y"] - b["y"]).max(), -5),
        on_progress=progress.append,
    )
    return report, out, progress


def test_both_delivered_models_match_the_original_at_a_new_shape(residual, int8_job):
    _, out, _ = int8_job
    feed = {"x": normal(50, 8, 5, 6, seed=9)}
    want = Session(residual[0]).run(feed)["y"]
    for name, library in [
        (artifacts.MODEL, None),
        (artifacts.NATIVE_MODEL, out / artifacts.NATIVE_LIBRARY),
    ]:
        error = Session(out / name, ops_library=library).run(feed)["y"] - want
        assert 0 < error.var() < want.var(axis=0).mean() / 100
        assert onnx.load(out / name).metadata_props[0].value == "a team"


def test_the_report_holds_the_evidence(int8_job):
    report, out, _ = int8_job
    assert optimizer.Report.model_validate_json((out / artifacts.REPORT_JSON).read_text()) == report
    assert (report.samples.calibration, report.samples.held_out, report.samples.evaluation) == (
        36,
        12,
        12,
    )
    assert report.summary.outcome == report.summary.native.outcome == "quantized"
    assert report.summary.size_bytes == (out / artifacts.MODEL).stat().st_size
    assert [layer.op for layer in report.layers] == ["Conv+Relu", "Conv+Add+Relu", "Gemm"]
    assert all(
        row.sqnr_db > 15 and row.sensitivity_db > 15 and row.before_ms for row in report.layers
    )
    assert all(check.passed for check in report.native_verification.layers)
    assert {c.delivered_as for c in report.candidates} == {
        None,
        artifacts.MODEL,
        artifacts.NATIVE_MODEL,
    }
    assert [timing.shapes["x"][0] for timing in report.shapes] == [1, 4]
    assert {check.name: check.passed for check in report.gate.checks} == {
        "min_sqnr_db": True,
        "min_closeness": True,
    }


def test_progress_passes_every_stage_in_order_and_never_goes_back(int8_job):
    _, _, progress = int8_job
    assert list(dict.fromkeys(step.stage for step in progress)) == list(Stage)
    shares = [step.progress for step in progress]
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_a_plan_replays_to_the_same_bytes(residual, int8_job, tmp_path):
    _, first, _ = int8_job
    optimizer.optimize(residual[0], tmp_path, calibration=residual[1], plan=first / artifacts.PLAN)
    for name in (artifacts.MODEL, artifacts.NATIVE_MODEL, artifacts.PLAN):
        assert (tmp_path / name).read_bytes() == (first / name).read_bytes()


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda plan: plan["portable"]["layers"].update(ghost={"precision": "int8"}), "'ghost'"),
        (lambda plan: plan["portable"]["tensors"].pop("x"), "no range for tensor 'x'"),
        (lambda plan: plan.update(calibration_samples=500), "fitted to 500"),
        (lambda plan: plan.pop("seed"), "not a plan"),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(residual, int8_job, tmp_path, damage, complaint):
    plan = json.loads((int8_job[1] / artifacts.PLAN).read_text())
    damage(plan)
    (tmp_path / "odd.json").write_text(json.dumps(plan))
    with pytest.raises(InvalidOptionsError, match=complaint):
        optimizer.optimize(
            residual[0], tmp_path / "out", calibration=residual[1], plan=tmp_path / "odd.json"
        )
    assert not (tmp_path / "out").exists()


def test_an_unreachable_budget_gives_float_under_auto_and_a_failed_gate_under_int8(
    residual, tmp_path
):
    def run(precision):
        options = {"precision": precision, "accuracy": {"min_sqnr_db": 80}}
        return optimizer.optimize(residual[0], tmp_path, calibration=residual[1], options=options)

    forced = run("int8")
    assert (forced.summary.outcome, forced.gate.passed) == ("quantized", False)
    assert (tmp_path / artifacts.NATIVE_MODEL).exists()
    automatic = run("auto")
    assert automatic.summary.outcome != "quantized"
    assert automatic.gate.passed
    assert any("No INT8 model kept to the budget" in note for note in automatic.notes)
    assert not (tmp_path / artifacts.NATIVE_MODEL).exists()


def test_the_search_keeps_the_one_sensitive_layer_in_float(tmp_path):
    # The middle layer's input rides on a large offset, which leaves its signal a level or two.
    model = parse_model(
        """g (float[N, 8, 4, 4] x) => (float[N, 8, 4, 4] y) {
            a = Conv(x, w)  b = Tanh(a)  c = Max(b, floor)  d = Conv(c, w)
            e = Tanh(d)  y = Conv(e, w)
        }""",
        w=normal(8, 8, 1, 1, scale=0.3) * (np.arange(8) > 0).reshape(1, 8, 1, 1),
        floor=np.r_[300, np.full(7, -1.0)].reshape(8, 1, 1),
    )
    source, samples = write_inputs(tmp_path, model, x=normal(40, 8, 4, 4))
    options = {"precision": "int8", "native": False, "calibration_method": "minmax"}
    report = optimizer.optimize(source, tmp_path / "out", calibration=samples, options=options)
    assert [layer.precision for layer in report.layers] == ["int8", "fp32", "int8"]
    assert report.layers[1].sensitivity_db < 10 < 20 < report.summary.sqnr_db
    assert any(note.startswith("1 layer stays in float") for note in report.notes)


def test_without_samples_a_job_fuses_and_says_what_samples_would_unlock(residual, tmp_path):
    report = optimizer.optimize(residual[0], tmp_path, options={"precision": "int8"})
    assert report.samples.generated
    assert report.summary.sqnr_db > 90
    assert any("unlock INT8" in warning for warning in report.warnings)
    fused = onnx.load(tmp_path / artifacts.FUSED_MODEL)
    assert "BatchNormalization" not in {node.op_type for node in fused.graph.node}


def test_a_spent_time_budget_still_delivers_and_says_so(residual, tmp_path):
    options = {"precision": "int8", "time_budget_s": 0.001, "exclude": ["Gemm", "Nothing"]}
    options["accuracy"] = {"min_sqnr_db": 10}  # With no time for recovery, INT8 gives about 15 dB.
    report = optimizer.optimize(residual[0], tmp_path, calibration=residual[1], options=options)
    assert [layer.precision for layer in report.layers] == ["int8", "int8", "fp32"]
    assert report.samples.calibration == 8
    assert sum("time budget" in w or "'Nothing'" in w for w in report.warnings) == 2


@pytest.mark.parametrize("bad", range(1, 6))
def test_a_sample_that_the_model_rejects_is_named_whatever_its_role(tmp_path, bad):
    model = parse_model(
        """g (int64[N] id) => (float[N, 4] y) {
            doubled = Add(id, id)  row = Gather(table, doubled)  y = MatMul(row, w)
        }""",
        table=normal(12, 4),
        w=normal(4, 4),
    )
    source, samples = write_inputs(tmp_path, model, id=np.where(np.arange(6) == bad, 9, range(6)))
    with pytest.raises(InvalidSamplesError, match=r"samples\.npz"):
        optimizer.optimize(source, tmp_path / "out", calibration=samples, options={"native": False})


def test_a_limit_on_top1_without_labels_is_refused(residual, tmp_path):
    options = {"accuracy": {"max_top1_drop": 1}}
    with pytest.raises(InvalidOptionsError, match="needs labels"):
        optimizer.optimize(residual[0], tmp_path, calibration=residual[1], options=options)


def test_the_results_never_overwrite_the_input(residual, tmp_path):
    source = tmp_path / artifacts.MODEL
    source.write_bytes(residual[0].read_bytes())
    with pytest.raises(InvalidOptionsError, match="overwrite"):
        optimizer.optimize(source, tmp_path)
    assert source.read_bytes() == residual[0].read_bytes()


def test_the_results_never_overwrite_the_weights_of_the_input(residual, tmp_path):
    weights = artifacts.weights_of(artifacts.MODEL)
    source = tmp_path / "renamed.onnx"
    onnx.save(onnx.load(residual[0]), source, save_as_external_data=True, location=weights)
    with pytest.raises(InvalidOptionsError, match="overwrite"):
        optimizer.optimize(source, tmp_path)
    assert (tmp_path / weights).stat().st_size > 0


def test_unusable_kernels_cost_only_the_native_model(residual, tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_ISA", "abacus")
    options = {"precision": "int8"}
    report = optimizer.optimize(residual[0], tmp_path, calibration=residual[1], options=options)
    assert (report.summary.outcome, report.summary.native) == ("quantized", None)
    assert any("FUSEWRIGHT_ISA" in warning for warning in report.warnings)


def test_a_kernel_that_refuses_its_model_costs_only_the_native_one(residual, tmp_path, monkeypatch):
    monkeypatch.setattr("fusewright.optimizer.native.ops.ABI_VERSION", 99)
    options = {"precision": "int8"}
    report = optimizer.optimize(residual[0], tmp_path, calibration=residual[1], options=options)
    assert (report.summary.outcome, report.summary.native) == ("quantized", None)
    assert any("needs ABI version 99" in warning for warning in report.warnings)


def test_another_point_of_the_frontier_is_delivered_as_it_was_judged(
    residual, even_layer_times, tmp_path
):
    def run(out, plan=None, **options):
        options |= {"native": False, "accuracy": {"min_sqnr_db": 100}}
        given = {"calibration": residual[1], "plan": plan, "options": options}
        return optimizer.optimize(residual[0], tmp_path / out, **given)

    first = run("first")
    chosen = next(each for each in first.candidates if each.has_plan)
    assert first.summary.outcome != "quantized" and chosen.point in first.other_points

    frontier = tmp_path / "first" / artifacts.FRONTIER
    second = run("second", frontier, point=chosen.point, seed=5, include_samples=False)
    assert (second.seed, second.examples) == (first.seed, [])
    assert [(tmp_path / x / artifacts.CHECK).exists() for x in ("first", "second")] == [True, False]
    [delivered] = (each for each in second.candidates if each.delivered_as)
    assert (delivered.name, delivered.fidelity) == (chosen.name, chosen.fidelity)
    assert not second.gate.passed and not (tmp_path / "second" / artifacts.FRONTIER).exists()
    for plan, complaint in ((frontier, "is 99, but"), (None, "frontier.json as the plan")):
        with pytest.raises(InvalidOptionsError, match=complaint):
            run("third", plan, point=99)


def test_a_native_point_takes_the_place_of_the_native_model_and_is_gated(
    residual, int8_job, tmp_path
):
    plan = PlanFile.read(int8_job[1] / artifacts.PLAN)
    other = plan.native.with_layers(dict.fromkeys(plan.native.layers, FLOAT))
    frontier = plan.model_copy(
        update={"points": {7: PointPlan(plan=other, native=True, tuning=[])}}
    )
    assert (frontier.at(7).portable, frontier.at(7).native) == (plan.portable, other)
    (path := tmp_path / artifacts.FRONTIER).write_text(frontier.as_text())
    job = take_in(residual[0], (residual[1], None), Options(point=7), tmp_path, Tracker(None), path)
    assert job.options.gate.artifact == artifacts.NATIVE_MODEL
    with pytest.raises(InvalidOptionsError, match="needs a plan with points"):
        plan.at(7)
