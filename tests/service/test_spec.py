"""Schemathesis against a real service, on the production stack."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from testbed.processes import Cluster, Command
from tests.service.stand_in_jobs import STAND_IN, submit

pytestmark = pytest.mark.production

CONFIG = Path(__file__).parent / "schemathesis.toml"


def test_the_service_does_what_its_openapi_document_says(tmp_path, new_deployment):
    variables = STAND_IN | new_deployment() | {"FUSEWRIGHT_REQUESTS_PER_MINUTE": "1000000"}
    with Command(tmp_path, "keys", "create", "spec", **variables) as keys:
        assert keys.process.wait(60) == 0
    key = re.search(r"fw_\w+", keys.output)[0]
    with Cluster(tmp_path, apis=1, workers=1, **variables) as cluster:
        [service], [worker] = cluster.services, cluster.workers
        service.api.headers["Authorization"] = f"Bearer {key}"
        job = submit(service.api, wait=60)
        # From here on jobs stay queued, so the generated ones cost no time.
        worker.stop()
        program = [Path(sys.executable).with_name("schemathesis"), "--config-file", CONFIG]
        known = {"KEY": key, "JOB": job["id"], "NO_PROXY": "*"}
        url = str(service.api.base_url.join("/openapi.json"))
        assert subprocess.run([*program, "run", url], cwd=tmp_path, env=known).returncode == 0
    assert "Traceback" not in service.output
