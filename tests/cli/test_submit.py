"""`submit`, `jobs` and `compare --server` against a real service with a stand-in pipeline."""

import hashlib
import json
import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest

from fusewright.optimizer.graph.files import save_model
from testbed.processes import Command, Service
from tests.graphs import normal, parse_model
from tests.optimizer.reports import make_report
from tests.service.stand_in_jobs import STAND_IN, child_of, look_up

pytestmark = pytest.mark.embedded

# No lease is meant to run out here, however busy the machine.
STEADY = STAND_IN | {"FUSEWRIGHT_LEASE_S": "60"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("service")


@pytest.fixture(scope="module")
def service(home):
    with Service(home, **STEADY) as service:
        key = service.api.post("/v1/keys", json={"name": "admin", "role": "admin"}).json()["key"]
        service.api.headers["Authorization"] = f"Bearer {key}"
        service.variables = {
            "FUSEWRIGHT_SERVER": str(service.api.base_url),
            "FUSEWRIGHT_API_KEY": key,
        }
        yield service


@pytest.fixture
def run(fusewright, service, monkeypatch, request):
    for name, value in service.variables.items():
        monkeypatch.setenv(name, value)
    Path("net.onnx").write_text(f"the model of {request.node.name}")

    def run(words):
        result = fusewright(*words.split())
        assert service.variables["FUSEWRIGHT_API_KEY"] not in result.output
        return result

    return run


def files_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_a_job_from_upload_to_download_and_again_with_nothing_to_upload(run):
    Path("images/cat").mkdir(parents=True)
    Path("images/cat/1.txt").write_text("meow")
    Path("out").mkdir()
    for name in ("model.native.onnx", "notes.txt", "report.json"):
        Path("out", name).write_text(make_report().model_dump_json())
    submit = "submit net.onnx --calibration images --out out --name cats --tag main --seed 3"

    first = run(submit)
    seen = json.loads(Path("out/model.onnx").read_text())
    [job_id] = run("jobs list --name cats --tag main --passed --ids").stdout.split()
    second = run(f"{submit} --baseline-job {job_id} --max-regression-pct 2 --json")

    assert first.exit_code == second.exit_code == 0
    assert "Gate passed" in first.stdout and "Files in out" in first.stdout
    assert f"Job {job_id}" in first.stderr and "25% fuse" in first.stderr
    assert f"Dashboard: {os.environ['FUSEWRIGHT_SERVER'].rstrip('/')}/jobs/{job_id}" in first.stderr
    assert seen["options"] == {"name": "cats", "tags": ["main"], "seed": 3}
    assert seen["files"]["calibration"][0] == "images.tar"
    assert files_in("out") == ["model.onnx", "notes.txt", "report.json"]
    assert second.stderr.count("is on the server already") == 2
    gate = json.loads(second.stdout)["options"]["gate"]
    assert gate == {"baseline_job": job_id, "max_regression_pct": 2}

    oldest = run("jobs list --name cats").stdout.splitlines()[2]
    assert oldest.split()[:3] == [job_id, "succeeded", "passed"]
    assert "Status    succeeded" in run(f"jobs show {job_id}").stdout
    assert run(f"jobs logs {job_id}").stdout == run(f"jobs logs {job_id} --follow").stdout != ""
    assert run(f"jobs download {job_id} bundle.zip --out zip").exit_code == 0
    assert files_in("zip") == ["bundle.zip"]


def test_not_waiting_and_joining_the_same_job_later(run):
    submit = "submit net.onnx --no-wait --idempotency-key build-7"

    job_id, again = run(submit).stdout.strip(), run(submit).stdout.strip()
    other = run(f"{submit} --seed 1")
    waited = run(f"jobs wait {job_id} --out out")

    assert job_id == again
    assert other.exit_code == 2 and "other files or options" in other.stderr
    assert waited.exit_code == 0
    assert files_in("out") == ["model.onnx", "report.json"]


@pytest.mark.parametrize(
    ("way", "exit_code", "code"), [("refuse", 2, "invalid_model"), ("segfault", 1, "crashed")]
)
def test_a_failed_job_leaves_no_earlier_result_behind(run, way, exit_code, code):
    Path("out").mkdir()
    for name in ("report.json", "junit.xml", "plan.json"):
        Path("out", name).write_text(make_report().model_dump_json())

    result = run(f"submit net.onnx --out out --plan out --name {way} --json")

    assert result.exit_code == exit_code
    assert json.loads(result.stdout)["error"]["code"] == code
    assert files_in("out") == ["plan.json"]


def test_a_damaged_copy_on_the_server_is_replaced(run, service, home):
    model = Path("net.onnx").read_bytes()
    service.api.post("/v1/models", files={"file": ("net.onnx", model)}).raise_for_status()
    [blob] = home.rglob(hashlib.sha256(model).hexdigest())
    blob.write_text("rot")

    result = run("submit net.onnx --json")

    assert result.exit_code == 0
    assert "copy of net.onnx is damaged" in result.stderr
    assert json.loads(result.stdout)["retry_of"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("submit absent.onnx", "'absent.onnx' does not exist"),
        ("submit net.onnx --out net.onnx", "would overwrite net.onnx"),
        ("submit net.onnx --out model.onnx", "Cannot write to the folder"),
        ("submit model.onnx --out .", "would overwrite model.onnx"),
        ("submit net.onnx --precision int7", "precision"),
        ("submit net.onnx --max-regression-pct 5", "needs a baseline"),
        ("submit net.onnx --baseline-job nope", "baseline_job is unknown"),
        ("submit net.onnx --webhook http://hooks.invalid", "webhook"),
        ("jobs show nope", "No job has the id 'nope'"),
        ("jobs list --status done", "status"),
    ],
)
def test_bad_input_exits_with_2(run, words, cause):
    Path("model.onnx").write_text("mine")

    result = run(f"{words} --json")

    assert result.exit_code == 2
    assert cause in result.stderr
    assert cause in json.loads(result.stdout)["error"]["message"]


def test_a_key_that_may_not_upload_learns_it_before_a_large_file_is_sent(run, service, monkeypatch):
    reader = service.api.post("/v1/keys", json={"name": "reader", "role": "read"}).json()["key"]
    Path("large.onnx").write_bytes(bytes(5 << 20))

    for key, cause in (("", "Set FUSEWRIGHT_API_KEY"), ("fw_bad", "wrong"), (reader, "role")):
        monkeypatch.setenv("FUSEWRIGHT_API_KEY", key)
        result = run("submit large.onnx")

        assert result.exit_code == 2
        assert cause in result.stderr
        assert "upload" not in result.stderr


def test_a_real_comparison_of_a_model_with_external_weights_fails_its_gate(run, service):
    model = parse_model(
        "g (float[1, 32] x) => (float[1, 32] y) { y = MatMul(x, w) }", w=normal(32, 32)
    )
    Path("out").mkdir()
    save_model(model, Path("out/model.onnx"))
    onnx.save(onnx.load("out/model.onnx"), "b.onnx", save_as_external_data=True, size_threshold=0)
    np.savez("samples.npz", x=normal(8, 32))
    server = service.variables["FUSEWRIGHT_SERVER"]

    result = run(
        f"compare out/model.onnx b.onnx --out out --server {server} "
        "--evaluation samples.npz --max-size-mb 0.0001 --time-budget-s 1"
    )

    assert result.exit_code == 3, result.stderr
    assert "FAILED  max_size_mb" in result.stdout
    assert files_in("out") == ["junit.xml", "model.onnx", "report.html", "report.json", "report.md"]


def test_a_job_outlives_a_timeout_and_ctrl_c_unless_it_is_to_be_cancelled(run, service, tmp_path):
    late = run("submit net.onnx --name hang --timeout-s 0 --json")
    job = json.loads(late.stdout)
    assert late.exit_code == 1
    assert f"fusewright jobs wait {job['id']}" in late.stderr
    assert run(f"jobs download {job['id']} --out out").exit_code == 2

    for flags, stop, status in (
        ([], signal.SIGINT, "running"),
        (["--cancel-on-exit"], signal.SIGTERM, "cancelled"),
    ):
        with Command(tmp_path, "jobs", "wait", job["id"], *flags, **service.variables) as waiting:
            waiting.announced(r"child \d+")
            assert waiting.stop(stop) == 130
        assert look_up(service.api, job)["status"] == status
        assert "Traceback" not in waiting.output

    assert run(f"jobs cancel {job['id']}").exit_code == 0
    assert run(f"jobs wait {job['id']}").exit_code == 1


def test_it_rides_out_a_kill_of_the_server(tmp_path):
    (tmp_path / "net.onnx").write_text("a model")
    go = tmp_path / "go"
    with Command(tmp_path, "worker", **STEADY), Service(tmp_path, "--workers", "0") as first:
        url = first.api.base_url
        words = f"submit net.onnx --out out --name wait --version {go} --server {url}".split()
        with Command(tmp_path, *words) as submit:
            job = {"id": submit.announced(r"(?<=Job )\w{32}")}
            child_of(first.api, job)
            submit.announced(r"child \d+")
            first.stop(signal.SIGKILL)
            submit.announced("Trying again")
            go.touch()
            with Service(tmp_path, "--workers", "0", "--port", str(url.port)) as second:
                assert submit.process.wait(120) == 0, submit.output
                assert len(second.api.get("/v1/jobs").json()["items"]) == 1

    assert submit.output.count("Queued") == 1
    assert files_in(tmp_path / "out") == ["model.onnx", "report.json"]
