"""Jobs for a real service whose pipeline is tests/stand_in.py."""

import json
import re
from pathlib import Path

from testbed.waiting import eventually

STAND_IN = {"PYTHONPATH": str(Path(__file__).parent / "site"), "FUSEWRIGHT_LEASE_S": "6"}


def submit(api, way=None, wait=0, model=b"a model", **options):
    files = {"model": ("net.onnx", model), "options": (None, json.dumps({"name": way, **options}))}
    return api.post("/v1/jobs", files=files, params={"wait": wait}).raise_for_status().json()


def look_up(api, job, wait=0):
    return api.get(f"/v1/jobs/{job['id']}", params={"wait": wait}).raise_for_status().json()


def log_of(api, job):
    return api.get(f"/v1/jobs/{job['id']}/logs").text


def child_of(api, job, start=1):
    """The process in which a job that hangs or waits runs for the `start`-th time."""
    return int(eventually(lambda: re.findall(r"child (\d+)", log_of(api, job))[start - 1 :])[0])


def events_of(api, job):
    lines = api.get(f"/v1/jobs/{job['id']}/events").text.splitlines()
    return [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]


def assert_ends_once(api, job, status="succeeded"):
    """Returns the job as it ended."""
    job = look_up(api, job, wait=90)
    assert job["status"] == status, log_of(api, job)
    statuses = [event["status"] for event in events_of(api, job)]
    assert [each for each in statuses if each not in ("queued", "running")] == [status]
    assert statuses[-1] == status
    assert all(api.get(artifact["url"]).is_success for artifact in job["artifacts"])
    return job
