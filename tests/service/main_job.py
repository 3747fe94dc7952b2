"""The main job as a user runs it, for any service and the files of `fusewright example`."""

import hashlib
import io
import zipfile

import numpy as np
import onnxruntime

from fusewright.optimizer import artifacts

TRITON_CONFIGS = {"model.onnx.pbtxt", "model.native.onnx.pbtxt"}
EXPECTED = {name for name in artifacts.ALL if not name.endswith(".data")} - {
    artifacts.ENGINE_SCRIPT,
    *artifacts.LIBRARIES.values(),
    *TRITON_CONFIGS,
}


def check_main_job(api, example, out):
    files = {
        "model": ("model.onnx", (example / "model.onnx").read_bytes()),
        "calibration": ("samples.npz", (example / "samples.npz").read_bytes()),
        "options": (None, '{"precision": "int8"}'),
    }
    response = api.post("/v1/jobs?wait=280", files=files)
    job = response.json()
    log = api.get(f"{response.headers['location']}/logs").text
    assert (response.status_code, job["status"]) == (200, "succeeded"), log
    assert job["summary"]["outcome"] == job["summary"]["native"]["outcome"] == "quantized"
    assert job["gate"]["passed"]

    *listed, bundle = job["artifacts"]
    assert {artifact["name"] for artifact in listed} - TRITON_CONFIGS == EXPECTED
    zipfile.ZipFile(io.BytesIO(api.get(bundle["url"]).content)).extractall(out)
    for artifact in listed:
        content = (out / artifact["name"]).read_bytes()
        assert hashlib.sha256(content).hexdigest() == artifact["sha256"]
        assert b"/scratch/" not in content
    assert "/scratch/" not in log
    assert "onnxruntime" in (out / "triton/model/config.pbtxt").read_text()

    report = api.get(f"{response.headers['location']}/report").json()
    assert report["summary"] == job["summary"]
    checks = report["native_verification"]["layers"]
    assert checks and all(check["passed"] and check["kernel_ran"] for check in checks)
    assert "<html" in (out / artifacts.REPORT_HTML).read_text()

    original = _answers(example / "model.onnx", example)
    for name, library in (
        (artifacts.MODEL, None),
        (artifacts.NATIVE_MODEL, artifacts.NATIVE_LIBRARY),
    ):
        delivered = _answers(out / name, example, library and out / library)
        assert np.mean(delivered == original) >= 0.9
    return job, report


def _answers(model, example, library=None):
    options = onnxruntime.SessionOptions()
    if library:
        options.register_custom_ops_library(str(library))
    session = onnxruntime.InferenceSession(model, options)
    with np.load(example / "samples.npz") as samples:
        feeds = {tensor.name: samples[tensor.name] for tensor in session.get_inputs()}
    return session.run(None, feeds)[0].argmax(axis=1)
