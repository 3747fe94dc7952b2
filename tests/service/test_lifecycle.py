"""Real `fusewright serve` and `fusewright worker` processes, with a stand-in for the pipeline."""

import json
import os
import re
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cli.main import app
from tests.backends import eventually
from tests.processes import Command, Service, is_alive, parent_of

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

STAND_IN = {"PYTHONPATH": str(Path(__file__).parent / "site"), "FUSEWRIGHT_LEASE_S": "3"}


def submit(api, way=None, wait=0):
    files = {"model": ("net.onnx", b"a model"), "options": (None, json.dumps({"name": way}))}
    return api.post("/v1/jobs", files=files, params={"wait": wait}).json()


def child_of(api, job, start=1):
    """The process in which a hanging job runs for the `start`-th time."""

    def announced():
        return re.findall(r"child (\d+)", api.get(f"/v1/jobs/{job['id']}/logs").text)[start - 1 :]

    return int(eventually(announced)[0])


def model_libraries_in(pid):
    return set(re.findall(r"/(numpy|onnx|onnxruntime)/", Path(f"/proc/{pid}/maps").read_text()))


def test_jobs_outlive_crashes_kills_and_restarts(tmp_path):
    scratch = tmp_path / "fusewright-data/scratch"
    with Service(tmp_path, **STAND_IN) as service:
        api = service.api
        crashed, done = submit(api, "segfault"), submit(api, wait=60)
        assert api.get(f"/v1/jobs/{crashed['id']}").json()["error"]["code"] == "crashed"
        assert done["status"] == "succeeded"
        bundle = api.get(done["artifacts"][-1]["url"]).content

        # The API and the worker have now done all that they ever do with a model.
        hanging = submit(api, "hang")
        child = child_of(api, hanging)
        worker = parent_of(child)
        assert model_libraries_in(service.process.pid) == model_libraries_in(worker) == set()

        # A killed worker takes its child along. Another is started, and takes the job over.
        os.kill(worker, signal.SIGKILL)
        eventually(lambda: not is_alive(child))
        child = child_of(api, hanging, start=2)
        worker = parent_of(child)
        eventually(lambda: len(list(scratch.iterdir())) == 1)

        # Ctrl-C ends an open stream properly, and everything is gone when the command returns.
        with api.stream("GET", f"/v1/jobs/{hanging['id']}/events") as stream:
            assert service.stop(signal.SIGINT) == 0
            assert b'"stage":"fuse"' in stream.read()
        assert not is_alive(worker) and not is_alive(child)
        assert list(scratch.iterdir()) == []
        assert "Traceback" not in service.output

    with Service(tmp_path, **STAND_IN) as service:
        api = service.api
        assert api.get(f"/v1/jobs/{done['id']}").json() == done
        assert api.get(done["artifacts"][-1]["url"]).content == bundle
        child = child_of(api, hanging, start=3)
        worker = parent_of(child)
        assert api.get(f"/v1/jobs/{hanging['id']}").json()["attempts"] == 2

        # Even a killed server leaves no orphan.
        service.stop(signal.SIGKILL)
        eventually(lambda: not is_alive(worker) and not is_alive(child))
        assert list(scratch.iterdir()) == []


def test_an_api_and_separate_workers_start_together_on_a_new_folder(tmp_path):
    folder = ("--data-dir", "shared")
    with ExitStack() as stack:
        started = (Command(tmp_path, "worker", *folder, **STAND_IN) for _ in range(2))
        workers = {worker.process.pid: worker for worker in map(stack.enter_context, started)}
        service = stack.enter_context(Service(tmp_path, "--workers", "0", *folder))
        jobs = [submit(service.api, "hang") for _ in workers]
        children = [child_of(service.api, job) for job in jobs]
        assert set(map(parent_of, children)) == set(workers)

        for worker, how in zip(workers.values(), (signal.SIGTERM, signal.SIGINT), strict=True):
            assert worker.stop(how) == 0
        assert not any(map(is_alive, children))
        listed = service.api.get("/v1/jobs").json()["items"]
        assert [(job["status"], job["attempts"]) for job in listed] == [("queued", 0)] * 2
        assert service.stop(signal.SIGTERM) == 0


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.setattr("store.logs.configure_logging", lambda: None)

    def refused(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--data-dir", str(tmp_path / "data")])
        assert result.exit_code == 2
        assert not (tmp_path / "data").exists()
        return result.stderr

    return refused


def test_a_port_in_use_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is already in use" in refusal("serve", "--port", str(port))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "example.test"])
def test_it_does_not_listen_beyond_loopback(refusal, monkeypatch, host):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    assert "Refusing to listen" in refusal("serve", "--host", host)


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_a_wrong_setting_is_named(refusal, monkeypatch, command):
    monkeypatch.setenv("FUSEWRIGHT_MAX_ATTEMPTS", "0")
    assert "FUSEWRIGHT_MAX_ATTEMPTS" in refusal(command)
