"""What a job delivers for other machines: libraries, stored outputs, and Triton's config."""

import runpy
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.gate.budget import given_limits
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.library import describe_library, library_path, own_platform
from fusewright.optimizer.options import Accuracy
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.render.run_model import check_outputs
from fusewright.optimizer.reporting.triton import deserves_serving_native
from tests.graphs import normal, parse_model
from tests.optimizer.targets.networks import IMAGES, residual, run_job


@pytest.fixture(scope="module")
def delivered(tmp_path_factory):
    """The default library stands in for this platform's, which few installations build."""
    folder, built = tmp_path_factory.mktemp("job"), tmp_path_factory.mktemp("built")
    for name in (artifacts.NATIVE_LIBRARY, artifacts.LIBRARIES[own_platform()]):
        shutil.copy(library_path(), built / name)
    (built / artifacts.LIBRARIES["macos-arm64"]).write_text("for a Mac")
    with pytest.MonkeyPatch.context() as patch:
        package = sys.modules["fusewright.optimizer.native"]
        patch.setattr(package, "__path__", [str(built), *package.__path__])
        platforms = ["macos-arm64", own_platform(), "macos-arm64"]
        patch.setattr("fusewright.optimizer.pipeline.deserves_serving_native", lambda *_: True)
        run_job(folder, residual(), IMAGES, precision="int8", platforms=platforms)
    return folder / "out"


@pytest.fixture
def out(delivered, tmp_path):
    return shutil.copytree(delivered, tmp_path / "out")


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def check():
        script = runpy.run_path(str(tmp_path / "out/run_model.py"))
        script["main"].__globals__["CHECK_SECONDS"] = 0
        monkeypatch.setattr(sys, "argv", ["run_model.py", "--check"])
        script["main"]()
        return capsys.readouterr().out

    return check


def test_each_platform_gets_its_library_and_says_how_far_it_was_checked(delivered):
    report = Report.model_validate_json((delivered / artifacts.REPORT_JSON).read_bytes())
    checked = [(each.platform, each.checked) for each in report.libraries]
    assert checked == [("macos-arm64", "built"), (own_platform(), "run")]
    assert (delivered / report.libraries[0].file).read_text() == "for a Mac"
    assert "It was only built" in (delivered / artifacts.REPORT_HTML).read_text()


def test_a_platform_that_was_not_built_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(artifacts.LIBRARIES, "macos-arm64", "absent.dylib")
    with pytest.raises(InvalidOptionsError, match="FUSEWRIGHT_PLATFORMS=macos-arm64"):
        run_job(tmp_path, residual(), IMAGES, platforms=["macos-arm64"])


def test_the_default_library_loads_on_glibc_2_28():
    needed = describe_library(library_path()).min_glibc
    assert tuple(map(int, needed.split("."))) <= (2, 28)


def test_the_check_passes_on_the_jobs_machine_and_names_the_instruction_set(out, check):
    said = check()
    assert said.count("Outputs: as in the job") == said.count("as fast as model.fused.onnx") == 2
    assert f"ran, on {describe_library(library_path()).instruction_set}" in said


def test_the_check_uses_the_platforms_library_where_the_default_does_not_load(out, check):
    (out / artifacts.NATIVE_LIBRARY).write_text("for another architecture")
    assert "The check passed" in check()
    (out / artifacts.LIBRARIES[own_platform()]).unlink()
    with pytest.raises(SystemExit, match=f"{own_platform()}.so is not in"):
        check()


def test_the_check_fails_on_other_answers(out, check):
    model = residual()
    model.graph.initializers["w7"].const_value = ir.tensor(normal(16, 10, seed=5))
    save_model(model, out / artifacts.MODEL)
    with pytest.raises(SystemExit, match=r"failed for model\.onnx\. "):
        check()


def test_the_check_fails_where_a_node_ran_its_fallback(out, check, capsys):
    model = ir.load(out / artifacts.NATIVE_MODEL)
    node = next(iter(ops.native_nodes(model)))
    unknown = model.functions.pop(node.op_identifier())
    unknown.name = "Newer" + unknown.name
    for each in [*ops.native_nodes(model)]:
        if each.op_type == unknown.name.removeprefix("Newer"):
            each.op_type = unknown.name
    model.functions[unknown.identifier()] = unknown
    save_model(model, out / artifacts.NATIVE_MODEL)
    with pytest.raises(SystemExit, match=r"failed for model\.native\.onnx"):
        check()
    assert "ran their slow fallback" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("got", "stored", "in_float", "said"),
    [
        ({"y": [1.01, 2]}, {"y": [1.0, 2]}, {"y": [1.0, 2]}, "as in the job"),
        ({"y": [1.2, 2]}, {"y": [1.0, 2]}, {"y": [1.0, 2]}, "FAILED"),
        ({"y": [1.2, 2]}, {"y": [1.0, 2]}, {"y": [0.9, 2]}, "as in the job"),
        ({"y": [0.0, 0]}, {"y": [1.0, 2]}, {"y": [2.0, 4]}, "FAILED"),
        ({"y": [np.nan, 2]}, {"y": [1.0, 2]}, {"y": [1.0, 2]}, "FAILED"),
        ({"y": [1e-9]}, {"y": [0.0]}, {"y": [0.0]}, "as in the job"),
        ({"y": [1.0]}, {"y": [np.nan]}, {"y": [np.nan]}, "NOT COMPARED"),
        ({"y": [1.0] * 28}, {"y": [1.0] * 32}, {"y": [1.0] * 32}, "NOT COMPARED"),
        ({"y": []}, {"y": [1.0] * 32}, {"y": [1.0] * 32}, "FAILED"),
        ({"y": [1.0], "top": [3]}, *[{"y": [1.0], "top": [4]}] * 2, "as in the job"),
        ({"top": [3]}, {"top": [4]}, {"top": [4]}, "FAILED"),
    ],
)
def test_what_the_check_takes_for_the_same_answer(got, stored, in_float, said, capsys):
    arrays = ({name: np.array(x) for name, x in each.items()} for each in (got, stored, in_float))
    assert check_outputs(*arrays) == (said != "FAILED")
    assert said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("speedup", "min_sqnr_db", "is_served"), [(3, 1, True), (1.5, 1, False), (3, 140, False)]
)
def test_triton_serves_the_native_model_if_it_is_faster_and_within_the_budget(
    delivered, speedup, min_sqnr_db, is_served
):
    summary = Report.model_validate_json((delivered / artifacts.REPORT_JSON).read_bytes()).summary
    native = summary.native.model_copy(update={"speedup": speedup})
    summary = summary.model_copy(update={"speedup": 2, "native": native})
    job = SimpleNamespace(limits=[*given_limits(Accuracy(min_sqnr_db=min_sqnr_db)).values()])
    assert deserves_serving_native(job, summary) == is_served


def test_triton_is_told_to_load_the_library(delivered):
    config = (delivered / "model.native.onnx.pbtxt").read_text()
    assert 'op_library_filename: "/models/model/libfusewright_ops.so"' in config
    assert 'input { name: "x" data_type: TYPE_FP32 dims: [2, 8, 8, 8] }' in config


def test_triton_gets_dynamic_axes_and_scalars_as_it_writes_them(tmp_path, check):
    model = parse_model(
        'g (int32[n, 3] "a/b", bool on) => (int32[n, 3] y, bool z) { y = Neg("a/b") z = Not(on) }'
    )
    samples = {"a/b": np.ones((4, 2, 3), np.int32), "on": np.ones(4, bool)}
    run_job(tmp_path, model, samples, precision="fp32")
    config = (tmp_path / "out/model.onnx.pbtxt").read_text()
    assert 'input { name: "a/b" data_type: TYPE_INT32 dims: [-1, 3] }' in config
    assert 'output { name: "z" data_type: TYPE_BOOL dims: [1] }' in config
    assert "op_library_filename" not in config
    assert "The check passed" in check()
