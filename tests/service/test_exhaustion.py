"""A real service that runs out of disk, and a job that runs out of time."""

import shutil
import subprocess
from pathlib import Path

import pytest

from testbed.processes import FUSEWRIGHT, Service
from tests.app.problems import assert_problem
from tests.conftest import lacking
from tests.service.stand_in_jobs import STAND_IN, assert_ends_once, child_of, submit

DISK_MB = 24
# A mount that only the service sees, and that vanishes with it.
ON_A_SMALL_DISK = (
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    f'mount -t tmpfs -o size={DISK_MB}m none fusewright-data && exec "$@"',
    "sh",
)


@pytest.fixture
def program(tmp_path):
    (tmp_path / "fusewright-data").mkdir()
    trial = [*ON_A_SMALL_DISK, "true"]
    if not shutil.which("unshare") or subprocess.run(trial, cwd=tmp_path).returncode:
        lacking("a small disk needs `unshare` and user namespaces")
    return (*ON_A_SMALL_DISK, *FUSEWRIGHT)


def test_a_full_disk_refuses_an_upload_fails_a_job_and_harms_nothing_else(
    tmp_path, program, new_deployment
):
    with Service(tmp_path, program=program, **STAND_IN, **new_deployment()) as service:
        api = service.api
        before = assert_ends_once(api, submit(api))
        response = api.post("/v1/jobs", files={"model": bytes((DISK_MB + 1) << 20)})
        assert_problem(response, 507, "disk is full")
        failed = assert_ends_once(api, submit(api, "fill the disk"), "failed")
        assert failed["error"]["code"] == "internal"
        assert "disk is full" in failed["error"]["message"]
        assert assert_ends_once(api, before) == before
        assert_ends_once(api, submit(api))
        assert len(api.get("/v1/jobs").json()["items"]) == 3


@pytest.mark.embedded
def test_a_full_disk_is_not_ready_until_deletions_have_made_room(tmp_path, program):
    with Service(tmp_path, program=program, **STAND_IN) as service:
        api = service.api
        large = assert_ends_once(api, submit(api, model=b"x" * (3 << 20)))
        running = submit(api, "hang")
        child_of(api, running)
        assert api.get("/readyz").status_code == 200
        filler = Path(f"/proc/{child_of(api, running)}/root{tmp_path}/fusewright-data/filler")
        with pytest.raises(OSError, match="No space left"):
            filler.write_bytes(bytes(DISK_MB << 20))

        assert_problem(api.get("/readyz"), 503, "disk space")
        assert api.post(f"/v1/jobs/{running['id']}/cancel").status_code == 200
        assert_problem(api.get("/readyz"), 503, "disk space")
        assert api.delete(f"/v1/jobs/{large['id']}").status_code == 204
        [model] = [each for each in api.get("/v1/models").json()["items"] if each["size"] > 1e6]
        assert api.delete(f"/v1/models/{model['id']}").status_code == 204

        assert api.get("/readyz").status_code == 200
        assert_ends_once(api, submit(api))


@pytest.mark.embedded
def test_a_job_that_passes_the_deadline_is_not_tried_again(tmp_path):
    with Service(tmp_path, **STAND_IN, FUSEWRIGHT_JOB_TIMEOUT_S="1") as service:
        job = assert_ends_once(service.api, submit(service.api, "hang"), "failed")
    assert (job["error"]["code"], job["attempts"]) == ("timeout", 1)
    assert list((tmp_path / "fusewright-data/scratch").iterdir()) == []
