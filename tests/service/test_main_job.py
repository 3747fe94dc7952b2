"""The real service with the real pipeline."""

import ctypes
import io
import json
import sqlite3
import subprocess
import urllib.error
import urllib.request
import zipfile
from contextlib import closing

import numpy as np
import pytest

from fusewright.optimizer.workload.example import write_example
from testbed.processes import Service
from tests.service.main_job import check_main_job

pytestmark = pytest.mark.embedded


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    write_example(folder)
    return folder


@pytest.fixture(scope="module")
def api(folder):
    with Service(folder) as service:
        yield service.api


def test_the_example_comes_back_in_int8_with_verified_kernels(api, folder, tmp_path):
    job, report = check_main_job(api, folder, tmp_path)
    query = "SELECT name, p50_ms FROM candidates WHERE job_id = ? ORDER BY position"
    with closing(sqlite3.connect(folder / "fusewright-data/fusewright.db")) as database:
        stored = database.execute(query, [job["id"]]).fetchall()
    assert stored == [(each["name"], each["timing"]["p50_ms"]) for each in report["candidates"]]
    assert list((folder / "fusewright-data/scratch").iterdir()) == []


def test_a_job_is_gated_on_a_baseline_and_two_models_are_compared(api, folder):
    files = {"model": ("net.onnx", (folder / "model.onnx").read_bytes())}
    first = api.post("/v1/jobs?wait=280", files=files).json()
    options = json.dumps({"gate": {"baseline_job": first["id"], "max_regression_pct": 1000}})
    second = api.post("/v1/jobs?wait=280", files=files, data={"options": options}).json()
    [check] = [each for each in second["gate"]["checks"] if each["name"] == "max_regression_pct"]
    assert check["passed"] and check["value"] is not None

    files["candidate"] = ("fused.onnx", api.get(first["artifacts"][0]["url"]).content)
    compared = api.post("/v1/comparisons?wait=280", files=files).json()
    assert (compared["status"], compared["summary"]["outcome"]) == ("succeeded", "compared")
    assert compared["summary"]["sqnr_db"] > 60


def test_no_library_that_a_user_sent_is_loaded(api, folder, tmp_path):
    marker, library = tmp_path / "loaded", tmp_path / "libfusewright_ops.so"
    source = f'#include <cstdio>\nstatic auto* marker = std::fopen("{marker}", "w");'
    compiler = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
    subprocess.run(compiler, input=source, text=True, check=True)
    ctypes.CDLL(library)
    marker.unlink()

    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as members:
        members.write(folder / "model.onnx", "model.onnx")
        members.write(library, library.name)
        for module in ("sitecustomize.py", "numpy.py"):
            members.writestr(module, f"open({str(marker)!r}, 'w')")
    files = {
        "model": ("model.zip", archive),
        "calibration": ("s.npz", (folder / "samples.npz").read_bytes()),
    }
    job = api.post(
        "/v1/jobs?wait=280",
        files=files,
        data={"options": '{"precision": "int8", "time_budget_s": 3}'},
    ).json()
    assert job["summary"]["native"]
    assert not marker.exists()


def test_something_that_is_not_onnx_fails_under_its_own_name(api):
    job = api.post("/v1/jobs?wait=280", files={"model": ("notes.onnx", b"not a model")}).json()
    assert (job["status"], job["error"]["code"]) == ("failed", "invalid_model")
    assert "notes.onnx" in job["error"]["message"]


def test_a_client_that_closes_its_connection_can_read_an_early_refusal(api):
    headers = {"Content-Type": "application/octet-stream"}
    request = urllib.request.Request(str(api.base_url.join("/v1/jobs")), bytes(50 << 20), headers)
    with pytest.raises(urllib.error.HTTPError, match="415"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)


def test_samples_that_do_not_fit_fail_the_job(api, folder):
    samples = io.BytesIO()
    np.savez(samples, one=np.zeros((8, 5), np.float32), other=np.zeros((8, 5), np.float32))
    files = {"model": (folder / "model.onnx").read_bytes(), "calibration": ("s.npz", samples)}
    job = api.post("/v1/jobs?wait=280", files=files).json()
    assert (job["status"], job["error"]["code"]) == ("failed", "invalid_samples")
