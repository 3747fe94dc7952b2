"""200 real jobs from 50 clients at once, while workers are killed and Redis is restarted."""

import hashlib
import random
import signal
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import httpx
from sqlalchemy import select

from benchmarks.service.bench import Bench, Figure, tiny_job
from fusewright.store.tables import Event, Job, Status
from testbed.processes import Cluster

_CLIENTS, _JOBS = 50, 200
_FAULT_EVERY_S = (4, 12)
_GIVE_UP_S = 1800


def many_jobs_under_faults(bench: Bench) -> Iterator[Figure]:
    with bench.cluster(apis=2, workers=2) as cluster, ThreadPoolExecutor(_CLIENTS) as clients:
        apis, started = [service.api for service in cluster.services], time.monotonic()
        running = [clients.submit(_run, apis[n % 2], n, started + _GIVE_UP_S) for n in range(_JOBS)]
        faults = _make_trouble(bench, cluster, running)
        yield Figure(f"{_JOBS} jobs, until the last has ended", time.monotonic() - started, "s")
        whole = sum(job.result() for job in running)

    with bench.database() as database, database.transaction() as session:
        job_ids = session.scalars(select(Job.id)).all()
        history = session.scalars(select(Event).order_by(Event.id)).all()
    endings = Counter(event.job_id for event in history if event.status.is_final)
    yield Figure("workers killed", faults["kill"], "")
    yield Figure("restarts of Redis", faults["redis"], "")
    yield Figure("jobs without a whole result", _JOBS - whole, "", under=1)
    wrong = sum(endings[job_id] != 1 for job_id in job_ids) + abs(len(job_ids) - _JOBS)
    yield Figure("jobs that did not end exactly once", wrong, "", under=1)
    gaps = list(_gaps(history))
    yield Figure("jobs whose worker was killed", len(gaps), "")
    yield Figure(
        "until such a job ran again, longest", max(gaps, default=float("nan")), "s", under=60
    )


def _run(api: httpx.Client, number: int, deadline: float) -> bool:
    """Whether it succeeded, with a model that is what its checksum says."""
    headers = {"Idempotency-Key": str(number)}
    job = api.post("/v1/jobs", files=tiny_job(number), headers=headers).raise_for_status().json()
    while not Status(job["status"]).is_final and time.monotonic() < deadline:
        job = api.get(f"/v1/jobs/{job['id']}?wait=60").raise_for_status().json()
    return any(
        hashlib.sha256(api.get(artifact["url"]).content).hexdigest() == artifact["sha256"]
        for artifact in job["artifacts"]
        if artifact["name"] == "model.onnx"
    )


def _make_trouble(bench: Bench, cluster: Cluster, running: list[Future[Any]]) -> Counter[str]:
    faults, pick = Counter[str](), random.Random()
    while wait(running, timeout=pick.uniform(*_FAULT_EVERY_S)).not_done:
        if bench.stack and faults.total() % 4 == 1:
            with bench.stack.redis.down():
                time.sleep(2)
            faults["redis"] += 1
        else:
            pick.choice(cluster.workers).stop(signal.SIGKILL)
            cluster.heal()
            faults["kill"] += 1
    return faults


def _gaps(history: Sequence[Event]) -> Iterator[float]:
    """From a job's last sign of life before a kill, which is no later, to its next start."""
    last_seen: dict[str, Event] = {}
    for event in (each for each in history if each.status == Status.RUNNING):
        if (event.message or "").startswith("Started on") and event.job_id in last_seen:
            yield (event.time - last_seen[event.job_id].time).total_seconds()
        last_seen[event.job_id] = event
