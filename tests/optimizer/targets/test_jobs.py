"""Whole jobs for each target. Stand-ins are forced, so these hold on any machine."""

import json
import subprocess
import sys
from dataclasses import replace
from typing import get_args

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer import artifacts, options
from fusewright.optimizer.errors import InvalidOptionsError, OptimizerError, UnsupportedModelError
from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.targets.catalogue import TARGETS
from fusewright.optimizer.targets.tensorrt import trtexec_line
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.targets.networks import IMAGES, residual, run_job

LOOSE = {"min_sqnr_db": 10}
FOREIGN = [name for name in TARGETS if name != "cpu"]


@pytest.fixture
def absent(monkeypatch):
    for name in FOREIGN:
        monkeypatch.setitem(TARGETS, name, replace(TARGETS[name], find_runtime=lambda: None))


def run_script(folder, *arguments):
    command = [sys.executable, folder / artifacts.RUN_SCRIPT, *arguments]
    return subprocess.check_output(command, text=True)


def sqnr_of_script(folder):
    printed = run_script(folder / "out", folder / "samples.npz", "--save", folder / "y.npz")
    original = Session(folder / "source.onnx")
    want = np.stack([original.run({"x": x})["y"] for x in IMAGES["x"]])
    error = np.load(folder / "y.npz")["y"] - want
    return 10 * np.log10(want.var(axis=0).mean() / np.square(error).mean()), printed


@pytest.mark.parametrize("target", FOREIGN)
def test_a_stand_in_judges_accuracy_and_claims_no_speed(tmp_path, absent, target):
    gate = {"min_speedup": 0.01, "max_latency_ms": 1e6, "max_size_mb": 1}
    report = run_job(tmp_path, residual(), IMAGES, target=target, gate=gate, accuracy=LOOSE)
    summary = report.summary
    assert summary.outcome == "quantized" and summary.native is None
    assert 12 < summary.sqnr_db < 50
    assert summary.verified_on.startswith(f"a stand-in for {target}: ONNX Runtime")
    figures = summary.model_dump()
    assert {
        figures[key] for key in figures if key.endswith(("_ms", "_mb")) or "speedup" in key
    } == {None}
    assert not report.shapes and not any(candidate.timing for candidate in report.candidates)
    assert {(layer.before_ms, layer.after_ms) for layer in report.layers} == {(None, None)}
    failed = {check.name: check.detail for check in report.gate.checks if not check.passed}
    assert failed.keys() == {"min_speedup", "max_latency_ms"}
    assert all("stand-in" in detail for detail in failed.values())
    assert "not because it measured faster" in " ".join(report.warnings)
    assert (tmp_path / "out" / artifacts.ENGINE_SCRIPT).exists() == (target == "tensorrt")

    plan = tmp_path / "out" / artifacts.PLAN
    run_job(tmp_path, residual(), IMAGES, "again", plan, target=target)
    first, second = (tmp_path / name / artifacts.MODEL for name in ("out", "again"))
    assert first.read_bytes() == second.read_bytes()
    with pytest.raises(InvalidOptionsError, match=f"made for the target '{target}'"):
        run_job(tmp_path, residual(), IMAGES, "refused", plan)
    if target != "openvino":
        assert sqnr_of_script(tmp_path)[0] > 12


def test_auto_on_a_stand_in_delivers_float_where_int8_misses_the_budget(tmp_path, absent):
    report = run_job(tmp_path, residual(), IMAGES, target="arm64", accuracy={"min_sqnr_db": 70})
    assert report.summary.outcome != "quantized" and report.gate.passed
    assert any("No INT8 model kept to the budget" in note for note in report.notes)


def test_auto_on_a_stand_in_does_not_bet_on_a_few_int8_layers(tmp_path, absent):
    report = run_job(tmp_path, residual(), IMAGES, target="arm64", exclude=["Conv"])
    assert report.summary.outcome != "quantized"
    assert any("less than half of its multiplications" in note for note in report.notes)


def test_a_stand_in_claims_no_choice_or_race_that_never_took_place(tmp_path, absent):
    graph = "g (float[1, 16] x) => (float[1, 16] y) { y = MatMul(x, w) }"
    model, rows = parse_model(graph, w=normal(16, 16)), {"x": normal(20, 1, 16)}
    untouched = run_job(tmp_path, model, rows, target="arm64", precision="fp32")
    assert untouched.verdict.startswith("The original is delivered unchanged and untimed")

    run_job(tmp_path, model, rows, "half", target="arm64", precision="fp16")
    again = run_job(
        tmp_path, model, rows, "again", tmp_path / "half" / artifacts.PLAN, target="arm64"
    )
    assert again.verdict.startswith("The FP16 model")
    assert not any("was chosen" in warning for warning in again.warnings)


def test_fixed_scales_are_balanced_where_a_channel_stands_out(tmp_path, absent):
    weights, rows = normal(32, 32), normal(60, 4, 32)
    rows[..., 0] += 300
    weights[0] = 0.1
    model = parse_model("g (float[4, 32] x) => (float[4, 32] y) { y = MatMul(x, w) }", w=weights)
    report = run_job(tmp_path, model, {"x": rows}, target="tensorrt")
    assert report.summary.candidate == "int8 static balanced" and report.summary.sqnr_db > 25
    plan = tmp_path / "out" / artifacts.PLAN
    again = run_job(tmp_path, model, {"x": rows}, "again", plan, target="tensorrt")
    assert again.summary.sqnr_db == report.summary.sqnr_db

    def written_scale(name):
        graph = ir.load(tmp_path / name / artifacts.MODEL).graph
        (quantize,) = [node for node in graph if node.op_type == "QuantizeLinear"]
        return quantize.inputs[1].const_value.numpy().item()

    stored = json.loads(plan.read_text())
    assert written_scale("out") == stored["portable"]["tensors"]["x/balanced"]["scale"]
    stored["portable"]["tensors"]["x/balanced"]["scale"] = 0.25
    (tmp_path / "plan.json").write_text(json.dumps(stored))
    run_job(tmp_path, model, {"x": rows}, "edited", tmp_path / "plan.json", target="tensorrt")
    assert written_scale("edited") == 0.25


@pytest.mark.parametrize("target", FOREIGN)
def test_real_hardware_accepts_no_stand_in(tmp_path, absent, target):
    with pytest.raises(InvalidOptionsError, match=f"'{target}' needs .* leave real_hardware out"):
        run_job(tmp_path, residual(), IMAGES, target=target, real_hardware=True)


def test_openvino_judges_and_times_its_own_models(tmp_path):
    if not TARGETS["openvino"].find_runtime():
        pytest.skip("the openvino extra is not installed")
    report = run_job(
        tmp_path, residual(), IMAGES, target="openvino", precision="int8", real_hardware=True
    )
    summary = report.summary
    assert summary.verified_on.startswith("OpenVINO") and summary.outcome == "quantized"
    assert summary.baseline_ms > 0 and summary.optimized_ms > 0
    assert summary.speedup_over_unoptimized is None
    assert any(layer.after_ms is not None for layer in report.layers)
    sqnr, printed = sqnr_of_script(tmp_path)
    assert sqnr > 12 and "in OpenVINO" in printed


def test_a_model_that_openvino_cannot_run_is_refused(tmp_path):
    if not TARGETS["openvino"].find_runtime():
        pytest.skip("the openvino extra is not installed")
    graph = "g (float[1, 4] x) => (float[1, 4] y) { y = ai.onnx.ml.Binarizer(x) }"
    model = parse_model(graph, domains={"ai.onnx.ml": 1})
    with pytest.raises(UnsupportedModelError, match=r"does not run in OpenVINO.*Binarizer"):
        run_job(tmp_path, model, {"x": normal(10, 4)}, target="openvino")


def test_a_model_that_tensorrt_cannot_load_is_refused(tmp_path):
    model = parse_model(
        """g (float[1, 4] x) => (float[1, 4] y) {
            q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)
        }""",
        s=0.1,
        z=np.int8(3),
    )
    with pytest.raises(UnsupportedModelError, match=r"zero point other than 0.*in float"):
        run_job(tmp_path, model, {"x": normal(10, 4)}, target="tensorrt")


def test_a_quantized_upload_keeps_the_pairs_that_its_target_needs(tmp_path, absent):
    run_job(tmp_path, residual(), IMAGES, "first", target="tensorrt", precision="int8")
    upload = ir.load(tmp_path / "first" / artifacts.MODEL)
    run_job(tmp_path, upload, IMAGES, target="tensorrt", precision="fp32")
    assert op_types(ir.load(tmp_path / "out" / artifacts.MODEL)) == op_types(upload)


def test_a_model_that_breaks_a_rule_is_never_delivered(tmp_path, absent, monkeypatch):
    wrong = replace(TARGETS["arm64"], rules=TARGETS["cpu"].rules)
    monkeypatch.setitem(TARGETS, "arm64", wrong)
    report = run_job(tmp_path, residual(), IMAGES, target="arm64", precision="int8")
    assert report.summary.outcome != "quantized"
    (warning,) = [each for each in report.warnings if "another type than int8" in each]
    assert "broke a rule of the target 'arm64'" in warning and "runtime" not in warning

    def try_blindly(builder, *arguments, try_=Builder._try):
        job = replace(builder.job, target=replace(wrong, conventions=()))
        return try_(replace(builder, job=job), *arguments)

    monkeypatch.setattr(Builder, "_try", try_blindly)
    with pytest.raises(OptimizerError, match="breaks a rule of the target 'arm64'"):
        run_job(tmp_path, residual(), IMAGES, target="arm64", precision="int8")


def test_an_edited_plan_must_keep_to_the_target(tmp_path, absent):
    run_job(tmp_path, residual(), IMAGES, target="tensorrt", accuracy=LOOSE)
    path = tmp_path / "out" / artifacts.PLAN
    for edit, complaint in [
        (lambda plan: plan["tensors"]["x"].update(zero_point=100), "'x' is not symmetric"),
        (lambda plan: plan["layers"]["Gemm"].update(precision="int8-dynamic"), "cannot take"),
    ]:
        stored = json.loads(path.read_text())
        edit(stored["portable"])
        (tmp_path / "plan.json").write_text(json.dumps(stored))
        with pytest.raises(InvalidOptionsError, match=complaint):
            run_job(tmp_path, residual(), IMAGES, "no", tmp_path / "plan.json", target="tensorrt")


def test_the_trtexec_line_spans_the_shapes_of_dynamic_inputs():
    model = parse_model(
        'g (float[N, 3] "in:0", float[3] k) => (float[N, 3] y) { y = Add("in:0", k) }'
    )
    feeds = [{"in:0": normal(size, 3), "k": normal(3)} for size in (4, 1, 8)]
    echoed = subprocess.check_output(f"echo {trtexec_line(model, feeds)}", shell=True, text=True)
    assert echoed.split() == [
        "trtexec",
        "--onnx=model.onnx",
        "--saveEngine=model.engine",
        "--stronglyTyped",
        "--minShapes='in:0':1x3",
        "--optShapes='in:0':4x3",
        "--maxShapes='in:0':8x3",
    ]


def test_a_machine_lists_what_it_can_run_without_loading_telemetry():
    code = (
        "import runpy, sys; runpy.run_module('fusewright.optimizer.targets', run_name='__main__');"
        "assert not [name for name in sys.modules if name.startswith('openvino_telemetry')]"
    )
    listed = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert listed["cpu"] and listed["targets"][0] == "cpu"
    assert listed["targets"] == [name for name, each in TARGETS.items() if each.find_runtime()]
    assert list(TARGETS) == list(get_args(options.Target))


def test_without_the_extra_openvino_is_not_listed():
    code = (
        "import runpy, sys; sys.modules['openvino'] = None;"
        "runpy.run_module('fusewright.optimizer.targets', run_name='__main__')"
    )
    assert (
        "openvino"
        not in json.loads(subprocess.check_output([sys.executable, "-c", code]))["targets"]
    )


@pytest.mark.parametrize(
    ("flags", "machine", "found"),
    [
        ("avx2", "x86_64", []),
        ("avx2 avx_vnni", "x86_64", ["x86-vnni"]),
        ("asimddp", "aarch64", ["arm64"]),
    ],
)
def test_cpu_targets_are_found_by_their_features(tmp_path, monkeypatch, flags, machine, found):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr("fusewright.optimizer.runtimes.environment._CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert [name for name in ("x86-vnni", "arm64") if TARGETS[name].find_runtime()] == found
