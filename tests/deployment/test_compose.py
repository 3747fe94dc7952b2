"""The image's install steps and the compose file's commands, run without Docker.

Only addresses and paths are changed. PostgreSQL is the testbed's, since its image sets itself up.
"""

import json
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import psycopg
import pytest

from fusewright.store.settings import PREFIX, Settings
from testbed.processes import Command
from testbed.servers import PostgreSQL, free_port
from testbed.waiting import eventually
from tests.conftest import lacking
from tests.deployment.image import CHECKOUT, SYSTEM_PATH, build
from tests.service.main_job import check_main_job

pytestmark = pytest.mark.packaging

SECRETS = {"POSTGRES_PASSWORD": "for-postgres", "REDIS_PASSWORD": "for-redis"}


def compose_config(**variables):
    command = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(command[0]):
        lacking("Docker Compose is not installed")
    arguments = ["--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    environment = {name: os.environ[name] for name in ("PATH", "HOME")} | variables
    return subprocess.run(
        [*command, *arguments], cwd=CHECKOUT, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("missing", SECRETS)
def test_there_is_no_default_password(missing):
    result = compose_config(**{name: value for name, value in SECRETS.items() if name != missing})
    assert result.returncode and missing in result.stderr


def test_every_setting_can_be_given_and_only_the_api_is_published():
    services = json.loads(compose_config(**SECRETS).stdout)["services"]
    of_the_image_or_a_host = {"data_dir", "log_format", "timing_lock", "worker_targets"}
    names = {PREFIX + name.upper() for name in set(Settings.model_fields) - of_the_image_or_a_host}
    assert names <= set(services["worker"]["environment"])
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert services["api"]["ports"][0]["host_ip"] == "127.0.0.1"


class Deployment(ExitStack):
    def __init__(self, root, postgresql):
        super().__init__()
        # .ci/check-platforms builds those libraries.
        self.image = build(root, "service", FUSEWRIGHT_PLATFORMS="")
        self.root, self.api_port = root, free_port()
        redis_port = free_port()
        changes = {
            r"postgres:5432": f"127.0.0.1:{postgresql.port}",
            r"\b5432\b": str(postgresql.port),
            r"redis:6379": f"127.0.0.1:{redis_port}",
            r"\b6379\b": str(redis_port),
            r'"redis-server",': '"redis-server", "--bind", "127.0.0.1",',
            r"0\.0\.0\.0": "127.0.0.1",
            r'(?<=[":])8000\b': str(self.api_port),
            r"/tmp/alive": f"{root}/tmp/alive",
            r"\$\$": "$",
        }
        text = compose_config(**SECRETS).stdout
        for pattern, replacement in changes.items():
            text = re.sub(pattern, replacement, text)
        self.services = json.loads(text)["services"]

    def start(self, name, *command):
        """As `docker compose run NAME [COMMAND]` would."""
        service = self.services[name]
        program = self._inside(name) + (self.image.entrypoint if "build" in service else [])
        started = Command(self.root, *(command or service["command"]), program=program)
        return self.enter_context(started)

    def run(self, name, *command):
        finished = self.start(name, *command)
        assert finished.process.wait(120) == 0, finished.output
        return finished.output

    def is_healthy(self, name):
        kind, *test = self.services[name]["healthcheck"]["test"]
        command = ["sh", "-c", *test] if kind == "CMD-SHELL" else test
        return subprocess.run(self._inside(name) + command, capture_output=True).returncode == 0

    def _inside(self, name):
        """With the service's environment alone, and as the image's user."""
        given = {k: v for k, v in self.services[name]["environment"].items() if v is not None}
        base = self.image.variables if "build" in self.services[name] else {"PATH": SYSTEM_PATH}
        user = [f"--reuid={self.image.user}", f"--regid={self.image.user}", "--clear-groups"]
        variables = [f"{key}={value}" for key, value in (base | given).items()]
        return ["setpriv", *user, "env", "-i", f"--chdir={self.image.workdir}", *variables]


@pytest.fixture
def deployment():
    if os.geteuid() != 0:
        lacking("the image's steps install packages and change user, so they need root")
    with tempfile.TemporaryDirectory() as folder, PostgreSQL() as postgresql:
        root = Path(folder)
        root.chmod(0o755)
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        with psycopg.connect(postgresql.url(), autocommit=True) as connection:
            connection.execute("CREATE DATABASE fusewright")
            connection.execute(f"ALTER ROLE fusewright PASSWORD '{SECRETS['POSTGRES_PASSWORD']}'")
            rule = "host all all 127.0.0.1/32 scram-sha-256"
            (postgresql.folder / "data/pg_hba.conf").write_text(rule)
            connection.execute("SELECT pg_reload_conf()")
        with Deployment(root, postgresql) as deployment:
            yield deployment


def test_the_documented_steps_lead_to_a_healthy_service_that_runs_the_main_job(
    deployment, tmp_path
):
    assert deployment.image.user != 0
    assert not any(map(deployment.is_healthy, ["redis", "api", "worker"]))
    deployment.start("redis")
    eventually(lambda: deployment.is_healthy("postgres") and deployment.is_healthy("redis"))
    key = re.search(r"fw_\w+", deployment.run("migrate", "keys", "create", "admin"))[0]
    deployment.run("migrate")
    running = [deployment.start(name) for name in ("api", "worker", "worker")]
    eventually(lambda: deployment.is_healthy("api") and deployment.is_healthy("worker"))

    example = deployment.root / "tmp/example"
    deployment.run("migrate", "example", str(example))
    address = f"http://127.0.0.1:{deployment.api_port}"
    with httpx.Client(base_url=address, timeout=300, trust_env=False) as api:
        assert api.get("/v1/jobs").status_code == 401
        api.headers["Authorization"] = f"Bearer {key}"
        assert api.get("/", follow_redirects=True).is_success
        check_main_job(api, example, tmp_path)
        assert len(api.get("/v1/workers").json()["items"]) == 2

    # A job's process runs as this user too, and must not find the passwords in its parent.
    for each in running:
        assert Path(f"/proc/{each.process.pid}/environ").stat().st_uid == 0
        assert each.stop() == 0
        assert not any(secret in each.output for secret in (*SECRETS.values(), key))
