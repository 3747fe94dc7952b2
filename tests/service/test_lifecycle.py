"""A real `fusewright serve` that keeps its own workers, with a stand-in for the pipeline."""

import errno
import os
import signal
import socket

import pytest
from typer.testing import CliRunner

from fusewright.cli.main import app
from testbed.processes import Service, is_alive, parent_of
from testbed.waiting import eventually
from tests.service.stand_in_jobs import STAND_IN, child_of, submit

pytestmark = pytest.mark.embedded


def test_jobs_outlive_crashes_kills_and_restarts(tmp_path):
    scratch = tmp_path / "fusewright-data/scratch"
    with Service(tmp_path, **STAND_IN) as service:
        api = service.api
        crashed, done = submit(api, "segfault"), submit(api, wait=60)
        assert api.get(f"/v1/jobs/{crashed['id']}").json()["error"]["code"] == "crashed"
        assert done["status"] == "succeeded"
        bundle = api.get(done["artifacts"][-1]["url"]).content

        hanging = submit(api, "hang")
        child = child_of(api, hanging)
        worker = parent_of(child)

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


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.setattr("fusewright.worker.supervisor.hide_from_children", lambda: None)
    monkeypatch.setattr("fusewright.store.logs.configure_logging", lambda **_: None)

    def refused(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--data-dir", str(tmp_path / "data")])
        assert result.exit_code == 2
        return result.stderr

    return refused


def test_a_port_in_use_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is already in use" in refusal("serve", "--port", str(port))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "example.test"])
def test_without_a_key_it_does_not_listen_beyond_loopback(refusal, monkeypatch, host):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    assert "Refusing to listen" in refusal("serve", "--host", host)


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_a_wrong_setting_is_named(refusal, monkeypatch, command):
    monkeypatch.setenv("FUSEWRIGHT_MAX_ATTEMPTS", "0")
    assert "FUSEWRIGHT_MAX_ATTEMPTS" in refusal(command)


def test_with_a_key_it_listens_beyond_loopback(refusal, monkeypatch, tmp_path):
    def refuse(address, **_):
        raise OSError(errno.EACCES, f"asked for {address[0]}")

    monkeypatch.setattr(socket, "create_server", refuse)
    CliRunner().invoke(app, ["keys", "create", "ops", "--data-dir", str(tmp_path / "data")])
    assert "asked for 0.0.0.0" in refusal("serve", "--host", "0.0.0.0")


def test_a_worker_cannot_announce_a_target_that_its_machine_lacks(refusal, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_WORKER_TARGETS", "cpu,abacus")
    assert "names 'abacus', but this machine runs only cpu" in refusal("worker")


def test_a_servers_own_worker_that_cannot_start_logs_the_cause(tmp_path):
    with Service(tmp_path, **STAND_IN, FUSEWRIGHT_WORKER_TARGETS="abacus") as service:
        service.announced("A worker died")
    assert "A worker cannot start" in service.output and "names 'abacus'" in service.output
    assert "Traceback" not in service.output
