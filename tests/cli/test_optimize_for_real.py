"""The command with the real pipeline behind it."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.report import Report
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal, parse_model

NETWORK = """g (float[batch, 8, 6, 6] x) => (float[batch, 8, 6, 6] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first)
    b = Relu(a)
    y = Conv(b, second)
}"""
SAMPLES = normal(20, 8, 6, 6)


@pytest.fixture
def optimize(fusewright):
    Path("net").mkdir()
    model = parse_model(NETWORK, first=normal(8, 8, 3, 3), second=normal(8, 8, 1, 1))
    save_model(model, Path("net/model.onnx"))
    np.savez("samples.npz", x=SAMPLES)
    return lambda words: fusewright("optimize", *words.split())


def test_a_job_that_fails_its_gate_still_delivers_models_that_the_script_runs(optimize):
    result = optimize("net --calibration samples.npz --precision int8 --min-speedup 1000 --out out")

    report = Report.model_validate_json(Path("out/report.json").read_bytes())
    failures = ElementTree.parse("out/junit.xml").findall(".//testcase[failure]")
    assert result.exit_code == 3
    assert " ".join(result.stdout.split()).startswith(report.verdict)
    assert all(path.name in result.stdout for path in Path("out").iterdir())
    assert "100% report" in result.stderr
    assert [case.get("name") for case in failures] == ["min_speedup"]

    script = [sys.executable, "out/run_model.py", "samples.npz", "--native", "--save", "got.npz"]
    subprocess.run(script, check=True, capture_output=True)
    want = Session(Path("net/model.onnx")).run({"x": SAMPLES})["y"]
    error = np.load("got.npz")["y"][:, 0] - want
    assert 0 < error.std() < 0.05 * want.std()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("absent.onnx --out out", "absent.onnx"),
        ("samples.npz --out out", "not an ONNX model"),
        ("net --calibration absent.npz --out out", "absent.npz"),
        ("net --plan absent.json --out out", "absent.json"),
        ("net --out samples.npz", "samples.npz"),
        ("net/model.onnx --out net", "overwrite"),
    ],
)
def test_bad_input_exits_with_2_and_changes_no_file(words, cause, optimize):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = files()

    result = optimize(words)

    assert result.exit_code == 2
    assert cause in result.stderr.partition("Error: ")[2]
    assert files() == before
