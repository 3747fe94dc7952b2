"""Comparisons of tiny models. Nothing here depends on which of them is faster."""

import os
import subprocess
import sys
import zipfile

import numpy as np
import onnx_ir as ir
import pytest

from fusewright import optimizer
from fusewright.optimizer.errors import InvalidModelError, InvalidOptionsError
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.process.child import MESSAGE, ChildRequest, Succeeded
from fusewright.optimizer.report import Report
from tests.graphs import normal, parse_model

TWO_HEADS = (
    "g (float[N, 8] x) => (float[N, 4] y, float[N, 8] z) { y = MatMul(x, w)  z = Mul(x, s) }"
)
QUICK = {"time_budget_s": 5}


def write(path, graph=TWO_HEADS, scale=1.0):
    return save_model(parse_model(graph, w=normal(8, 4), s=np.float32(scale)), path)


@pytest.fixture
def samples(tmp_path):
    np.savez(tmp_path / "samples.npz", x=normal(200, 8))
    return tmp_path / "samples.npz"


def test_every_output_is_judged_and_only_reports_are_written(tmp_path, samples):
    a, b = write(tmp_path / "model.onnx"), write(tmp_path / "b.onnx", scale=1.2)
    before, progress = set(tmp_path.iterdir()), []
    options = QUICK | {"gate": {"max_regression_pct": 1e6}}
    report = optimizer.compare(
        a, b, tmp_path, evaluation=samples, options=options, on_progress=progress.append
    )
    by_output = report.summary.fidelity.output_sqnr_db
    assert by_output["y"] > 100
    assert by_output["z"] == pytest.approx(report.summary.sqnr_db)
    assert report.summary.sqnr_db == pytest.approx(-20 * np.log10(0.2), abs=0.1)
    checks = {check.name: check.passed for check in report.gate.checks}
    assert checks == {"min_sqnr_db": False, "max_regression_pct": True}
    assert (report.kind, report.gate.artifact) == ("comparison", "b.onnx")
    assert report.verdict.endswith("100% of the size; the gate failed on SQNR.")
    assert progress[-1].progress == 1
    stages = list(dict.fromkeys(each.stage for each in progress))
    assert stages == ["intake", "verify", "measure", "report"]
    written = {path.name for path in set(tmp_path.iterdir()) - before}
    assert written == {"report.json", "report.html", "report.md", "junit.xml"}
    assert a.is_file()
    assert Report.model_validate_json((tmp_path / "report.json").read_bytes()) == report


def test_the_child_compares_an_archive_with_external_data(tmp_path, samples):
    model = parse_model(TWO_HEADS, w=normal(8, 4), s=np.float32(1))
    ir.save(model, tmp_path / "b.onnx", external_data="weights.bin", size_threshold_bytes=16)
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        for name in ("b.onnx", "weights.bin"):
            archive.write(tmp_path / name, name)
        archive.writestr("libfusewright_ops.so", "This would not load.")
    request = ChildRequest(
        model=write(tmp_path / "a.onnx"),
        candidate=tmp_path / "b.zip",
        evaluation=samples,
        out=tmp_path / "out",
        options=QUICK,
        memory_mb=4000,
        parent_pid=os.getpid(),
    )
    command = [sys.executable, "-m", "fusewright.optimizer"]
    child = subprocess.run(command, input=request.model_dump_json(), capture_output=True, text=True)
    assert MESSAGE.validate_json(child.stdout.splitlines()[-1]) == Succeeded()
    report = Report.model_validate_json((tmp_path / "out/report.json").read_bytes())
    assert report.gate.passed
    assert report.summary.sqnr_db > 100
    on_disk = sum((tmp_path / name).stat().st_size for name in ("b.onnx", "weights.bin"))
    assert report.summary.size_bytes == on_disk


@pytest.mark.parametrize(
    ("graph", "complaint"),
    [
        (TWO_HEADS.replace("x", "v"), "takes the inputs 'v', not 'x'"),
        (TWO_HEADS.replace("z", "v"), "lacks the output 'z'; it has 'y', 'v'"),
        (TWO_HEADS.replace("N", "3"), r"does not run at the shapes \{'x': \[1, 8\]\}"),
        (
            "g (float[N, 8] x) => (float[N, 4] y, float[N, 4] z) { y = MatMul(x, w) z = Neg(y) }",
            "gives 'z' the shape",
        ),
        (
            "g (float[N, 8] x) => (float[N, 4] y, bool[N, 8] z) { y = MatMul(x, w) z = IsNaN(x) }",
            "gives 'z' as bool, not floats",
        ),
    ],
    ids=["input", "output", "batch", "shape", "type"],
)
def test_models_that_do_not_match_are_refused(tmp_path, samples, graph, complaint):
    a, b = write(tmp_path / "a.onnx"), write(tmp_path / "b.onnx", graph)
    with pytest.raises(InvalidModelError, match=complaint):
        optimizer.compare(a, b, tmp_path / "out", evaluation=samples)
    assert not (tmp_path / "out").exists()


def test_a_bad_file_is_blamed_by_its_role(tmp_path):
    (tmp_path / "b.onnx").write_text("junk")
    with pytest.raises(InvalidModelError, match=r"^Model B: .*not an ONNX model"):
        optimizer.compare(write(tmp_path / "a.onnx"), tmp_path / "b.onnx", tmp_path / "out")


@pytest.mark.parametrize("gate", [{"baseline_job": "1"}, {"artifact": "model.native.onnx"}])
def test_a_gate_that_only_an_optimization_has_is_refused(tmp_path, gate):
    with pytest.raises(InvalidOptionsError, match=f"Leave gate.{next(iter(gate))} out"):
        optimizer.compare("a.onnx", "b.onnx", tmp_path, options={"gate": gate})


@pytest.mark.parametrize("inner", ["scores", "renamed"])
def test_scores_before_a_selection_are_judged_where_both_have_them(tmp_path, samples, inner):
    graph = "g (float[N, 8] x) => (int64[N, 1] y) {{ {0} = Mul(x, s)  y = ArgMax<axis = 1>({0}) }}"
    a = write(tmp_path / "a.onnx", graph.format("scores"))
    b = write(tmp_path / "b.onnx", graph.format(inner), scale=2)
    report = optimizer.compare(a, b, tmp_path / "out", evaluation=samples, options=QUICK)
    assert report.summary.fidelity.metrics["agreement"].value == 100
    assert list(report.summary.fidelity.output_sqnr_db) == ["scores"] * (inner == "scores")
    assert report.gate.passed == any("outputs alone" in note for note in report.notes)
