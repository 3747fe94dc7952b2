"""A job with `runtime_version` does all of its work on that release."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.runtimes import releases
from tests.optimizer.targets.networks import TOKENS, text_model

pytestmark = pytest.mark.older_runtimes


def test_a_job_runs_on_an_installed_release_and_avoids_its_cliffs(tmp_path):
    def fusewright(*words):
        environment = os.environ | {"FUSEWRIGHT_RUNTIMES_DIR": str(tmp_path / "runtimes")}
        command = [sys.executable, "-m", "fusewright", *words]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    def job(out, *flags):
        inputs = ["source.onnx", "--calibration", "samples.npz", "--out", out]
        return fusewright("optimize", *inputs, "--precision", "int4", "--min-sqnr-db", "27", *flags)

    save_model(text_model(), tmp_path / "source.onnx")
    np.savez(tmp_path / "samples.npz", **TOKENS)
    refused = job("old", "--runtime-version", "1.20")
    assert refused.returncode == 2
    assert "fusewright runtimes install 1.20" in refused.stderr

    assert fusewright("runtimes", "install", "1.20").returncode == 0
    assert "1.20  " in fusewright("runtimes", "list").stdout
    assert job("old", "--runtime-version", "1.20").returncode == job("new").returncode == 0

    old, new = (json.loads((tmp_path / x / "report.json").read_text()) for x in ("old", "new"))
    assert old["environment"]["onnxruntime"].startswith("1.20.")
    assert all(need["oldest"] <= "1.20" and not need["cliff"] for need in old["runtime_needs"])
    assert releases.count_stored_bytes(ir.load(tmp_path / "old/model.onnx")) == 0
    assert "Before release 1.25" in new["runtime_needs"][0]["cliff"]
