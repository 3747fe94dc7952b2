import os
import runpy
import subprocess
import sys

import numpy as np
import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.reporting.render.write import write_reports
from tests.graphs import normal, parse_model
from tests.optimizer.reporting.render.workloads import decoder_report, parts_report
from tests.optimizer.reports import make_report, make_timing

SCALE = """g (float[batch, width] x, int64[batch, 1] factor) => (float[batch, width] y) {
    f = Cast<to = 1>(factor)
    y = Mul(x, f)
}"""


@pytest.fixture
def folder(tmp_path):
    timed = {"shapes": {"x": [2, 7], "factor": [2, 1]}, "timings": {"original": make_timing(1)}}
    write_reports(make_report(shapes=[timed]), tmp_path)
    save_model(parse_model(SCALE), tmp_path / "model.onnx")
    return tmp_path


@pytest.fixture
def run(folder, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["run_model.py", *arguments])
        runpy.run_path(str(folder / "run_model.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_it_runs_from_anywhere_without_fusewright_and_with_telemetry_off(folder):
    code = (
        "import os, runpy, sys;"
        "sys.modules.update(dict.fromkeys(['optimizer', 'onnx', 'onnx_ir', 'pydantic', 'scipy']));"
        f"runpy.run_path({str(folder / 'run_model.py')!r}, run_name='__main__');"
        "print('telemetry disabled:', os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}

    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    assert "y: float32 [2, 7]" in output
    assert "telemetry disabled: 1" in output


def test_without_a_report_made_up_inputs_are_as_small_as_can_be(folder, run):
    (folder / "report.json").unlink()

    assert "y: float32 [1, 1]" in run()


@pytest.mark.parametrize("stacking", [(4,), (4, 1)], ids=["batch axis", "extra axis"])
def test_it_runs_each_sample_and_saves_the_outputs(stacking, folder, run):
    x, factor = normal(*stacking, 3), np.arange(4).reshape(*stacking, 1)
    np.savez(folder / "in.npz", x=x.astype(np.float64), factor=factor, labels=np.arange(4))

    output = run("in.npz", "--save", "out.npz")

    assert "4 samples" in output
    np.testing.assert_allclose(np.load(folder / "out.npz")["y"], (x * factor).reshape(4, 1, 3))


def test_outputs_whose_shape_varies_are_saved_run_by_run(folder, run):
    model = parse_model("g (float[3] x) => (int64[1, found] y) { y = NonZero(x) }")
    save_model(model, folder / "model.onnx")
    np.savez(folder / "in.npz", x=np.float32([[0, 1, 0], [1, 0, 1]]))

    run("in.npz", "--save", "out.npz")

    saved = {name: array.tolist() for name, array in np.load(folder / "out.npz").items()}
    assert saved == {"y/0": [[1]], "y/1": [[0, 2]]}


def test_a_decoder_runs_each_phase_at_the_positions_that_follow_its_cache(folder, run):
    decoder = """g (int64[1, n] input_ids, int64[1, all] attention_mask, int64[1, n] position_ids,
        float[1, 3, old, 64] "past.0", bool[1] use_cache_branch)
        => (int64[1, n] places, bool[1] cached, int64[4] cache) {
        places = Identity(position_ids)
        cached = Identity(use_cache_branch)
        cache = Shape("past.0")
    }"""
    report = decoder_report()
    for phase in report.summary.phases:
        phase.shapes["position_ids"] = phase.shapes["input_ids"]
    write_reports(report, folder)
    save_model(parse_model(decoder), folder / "model.onnx")

    output = run("--save", "out.npz")

    assert "made-up inputs in prefill" in output and "made-up inputs in decode" in output
    saved = {name: array.tolist() for name, array in np.load(folder / "out.npz").items()}
    assert (saved["places/0"], saved["places/1"]) == ([list(range(128))], [[128]])
    assert saved["cached"] == [[False], [True]]
    assert saved["cache"] == [[1, 3, 0, 64], [1, 3, 128, 64]]


def test_each_part_runs_at_its_own_shapes_or_only_the_one_named(folder, run):
    report = parts_report()
    for width, part in enumerate(report.parts, start=5):
        part.summary.timed_shapes.append({"x": [1, width], "factor": [1, 1]})
        save_model(parse_model(SCALE), folder / part.name)
    write_reports(report, folder)
    np.savez(folder / "in.npz", x=normal(2, 3), factor=[[1], [2]])

    output = run()

    assert "encoder.onnx:\ny: float32 [1, 5]" in output
    assert "decoder.onnx:\ny: float32 [1, 6]" in output
    assert run("in.npz", "--part", "decoder.onnx").startswith("decoder.onnx:\ny: float32 [1, 3]")
    with pytest.raises(SystemExit, match=r"Add --part encoder\.onnx or decoder\.onnx"):
        run("in.npz")
    with pytest.raises(SystemExit, match=r"no part other\. It has encoder\.onnx, decoder"):
        run("--part", "other")


@pytest.mark.parametrize(
    ("arrays", "arguments", "complaint"),
    [
        ({}, ["absent.npz"], "absent.npz is missing"),
        ({}, ["--native"], "libfusewright_ops.so is not in"),
        ({"x": normal(2, 3)}, ["in.npz"], r"needs an array for each of \['factor'\]"),
        ({"x": normal(2, 3), "factor": [[1]]}, ["in.npz"], "the same number of samples"),
        ({"x": normal(1, 3), "factor": [[1, 2]]}, ["in.npz"], "invalid dimensions"),
    ],
)
def test_bad_input_ends_in_a_message(arrays, arguments, complaint, folder, run):
    np.savez(folder / "in.npz", **arrays)

    with pytest.raises(SystemExit, match=complaint):
        run(*arguments)
