"""Installs the last commit outside the checkout, and has it run a job: `make test-install`."""

import subprocess
import sys
from pathlib import Path

import pytest

from testbed.processes import Service
from tests.service.main_job import check_main_job

pytestmark = pytest.mark.packaging

CHECKOUT = Path(__file__).parents[2]


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True)


def wheel(folder):
    """Built from a clone, so that no ignored or uncommitted file can fill a gap in it."""
    run("git", "clone", "--quiet", CHECKOUT, "clone", cwd=folder)
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "./clone", cwd=folder)
    (folder / "clone").rename(folder / "out-of-reach")
    [built] = folder.glob("*.whl")
    return built


def git_url(_folder):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_serves_the_main_job(tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run("venv/bin/pip", "install", "--quiet", "--no-compile", source(tmp_path), cwd=tmp_path)
    fusewright = tmp_path / "venv/bin/fusewright"
    run(fusewright, "example", "example", cwd=tmp_path)

    # A user's own project often has a module with the name of one of ours.
    for name in ("app", "optimizer", "store", "worker"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    with Service(tmp_path, program=[fusewright]) as service:
        assert service.api.get("/static-offline-docs/swagger-ui-bundle.js").is_success
        check_main_job(service.api, tmp_path / "example", tmp_path / "out")
