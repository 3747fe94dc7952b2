"""Installs the last commit from its git URL, as a whole and as the client alone."""

import json

import pytest

from testbed.processes import Service
from tests.packaging.environments import GIT_URL, Environment
from tests.service.main_job import check_main_job

pytestmark = pytest.mark.packaging

CLIENT_URL = f"{GIT_URL}#subdirectory=client"


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """With the newest releases that the ranges allow."""
    environment = Environment(tmp_path_factory.mktemp("full"))
    environment.install(GIT_URL)
    environment.run("fusewright", "example", "example")
    return environment


@pytest.fixture(scope="module")
def service(full):
    # A user's own project often has modules with the names of our folders.
    for name in ("app", "cli", "client", "migrations", "optimizer", "store", "worker"):
        (full.folder / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    with Service(full.folder, program=[full.bin / "fusewright"]) as service:
        yield service


@pytest.fixture(scope="module")
def light(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("light"))
    environment.install(CLIENT_URL, CC="no-compiler", CXX="no-compiler")
    return environment


def test_an_installed_copy_serves_the_main_job(full, service):
    assert service.api.get("/static-offline-docs/swagger-ui-bundle.js").is_success
    check_main_job(service.api, full.folder / "example", full.folder / "out")


def test_a_users_own_modules_hide_nothing_of_ours(full, service):
    program = "import fusewright_client; from fusewright import *; print(optimize.__module__)"
    assert full.run("python", "-c", program).stdout == "fusewright.optimizer.pipeline\n"


def test_the_client_alone_brings_nothing_heavy(light):
    heavy = {"celery", "fastapi", "numpy", "onnx", "onnxruntime", "sqlalchemy", "fusewright"}
    assert not heavy & light.versions().keys()
    assert light.run("fusewright", "--version").stdout.split() == [
        "fusewright",
        light.versions()["fusewright-client"],
    ]


def test_the_client_alone_runs_a_job_on_a_server(light, full, service):
    server = {"FUSEWRIGHT_SERVER": str(service.api.base_url)}
    model, samples = (full.folder / "example" / name for name in ("model.onnx", "samples.npz"))

    given = (model, "--calibration", samples, "--precision", "fp32", "--out", "out")
    assert "model.onnx" in light.run("fusewright", "submit", *given, **server).stdout

    program = "import fusewright, fusewright_client; print(next(fusewright.Client().jobs()).id)"
    id = light.run("python", "-c", program, **server).stdout.strip()
    assert id in light.run("fusewright", "jobs", "list", **server).stdout
    for command in ("show", "logs"):
        assert "succeeded" in light.run("fusewright", "jobs", command, id, **server).stdout.lower()
    remote = ("--server", server["FUSEWRIGHT_SERVER"], "--evaluation", samples, "--out", "compared")
    light.run("fusewright", "compare", model, "out/model.onnx", *remote)
    assert json.loads((light.folder / "compared/report.json").read_text())["gate"]["passed"]


@pytest.mark.parametrize(
    "command",
    [
        "optimize a.onnx --out here",
        "compare a.onnx b.onnx --evaluation c.npz --out here",
        "example here",
        "serve",
        "worker",
        "migrate",
        "keys create ci",
    ],
)
def test_a_command_that_needs_the_full_install_says_so(light, command):
    done = light.run("fusewright", *command.split(), check=False)
    assert done.returncode == 2
    assert "needs the full install" in done.stderr and "pip install ." in done.stderr


def test_a_function_that_needs_the_full_install_says_so(light):
    done = light.run("python", "-c", "from fusewright import optimize", check=False)
    assert "ImportError: fusewright.optimize needs the full install" in done.stderr


def test_the_client_neither_hides_the_full_install_nor_takes_its_modules_along(full, service):
    program = "import fusewright as f, fusewright_client as c; print(f.__file__, c.__file__)"
    alone = full.run("python", "-c", program).stdout

    full.install(CLIENT_URL)
    assert full.run("python", "-c", program).stdout == alone
    full.run("fusewright", "example", "with-both")

    full.pip("uninstall", "--yes", "fusewright-client")
    assert full.run("python", "-c", program).stdout == alone
    full.run("python", "-m", "fusewright", "example", "afterwards")
