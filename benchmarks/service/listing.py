"""Lists and single jobs, with 100,000 stored. Each is a copy of a real job, with all its rows."""

import random
import uuid
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

from sqlalchemy import insert, select, text
from sqlalchemy.orm import Session

from benchmarks.service.bench import Bench, Figure, milliseconds, p95, tiny_job
from fusewright.store.database import allow_a_long_pause
from fusewright.store.tables import Artifact, Candidate, Event, Job, Result, Status, Tag, now

_JOBS = 100_000
_NAMES = 200
_REQUESTS = 200


def with_many_stored_jobs(bench: Bench) -> Iterator[Figure]:
    with bench.cluster(apis=1, workers=1) as cluster:
        api = cluster.services[0].api
        api.post("/v1/jobs?wait=60", files=tiny_job()).raise_for_status()
        cluster.workers[0].stop()
        job_ids = _multiply_the_job(bench)
        long_ago = (now() - timedelta(minutes=_JOBS // 2)).strftime("%Y-%m-%dT%H:%M:%SZ")
        cursor = api.get(f"/v1/jobs?created_before={long_ago}").json()["next"]
        pick = random.Random(0)
        requests: dict[str, Callable[[], str]] = {
            "one job": lambda: f"/{pick.choice(job_ids)}",
            "the newest 50": lambda: "",
            "50 from the middle, by cursor": lambda: f"?cursor={cursor}",
            "by date": lambda: f"?created_before={long_ago}",
            "by a rare status": lambda: "?status=failed",
            "by two statuses": lambda: "?status=succeeded&status=failed",
            "by name": lambda: f"?name=model-{pick.randrange(_NAMES)}",
            "by a common tag": lambda: "?tag=nightly",
            "by a rare tag": lambda: f"?tag=team-{pick.randrange(1000)}",
            "by name, status and tag": lambda: "?name=model-7&status=succeeded&tag=nightly",
        }
        for name, path in requests.items():
            times = [milliseconds(partial(api.get, f"/v1/jobs{path()}")) for _ in range(_REQUESTS)]
            yield Figure(f"{name}, p95", p95(times), "ms", under=50)
        search = partial(api.get, "/v1/jobs?q=nowhere")
        yield Figure(
            "a text search in vain, p95", p95([milliseconds(search) for _ in range(20)]), "ms"
        )


def _multiply_the_job(bench: Bench) -> list[str]:
    job_ids = [uuid.uuid4().hex for _ in range(_JOBS)]
    with bench.database() as database, database.transaction() as session:
        allow_a_long_pause(session)
        original = session.execute(select(Job.__table__)).one()._asdict()
        _copy_jobs(session, original, job_ids)
        for table in (Artifact, Event, Candidate, Result):
            columns = [each for each in table.__table__.c if each.name not in ("id", "job_id")]
            copies = select(Job.id, *columns).join(table, table.job_id == original["id"])
            copies = copies.where(Job.id != original["id"])
            names = ["job_id", *(column.name for column in columns)]
            session.execute(insert(table).from_select(names, copies))
        # PostgreSQL would have done so by itself while they came in.
        if bench.stack:
            session.execute(text("ANALYZE"))
    return job_ids


def _copy_jobs(session: Session, original: dict[str, Any], job_ids: list[str]) -> None:
    jobs, tags, pick = [], [], random.Random(0)
    for number, job_id in enumerate(job_ids):
        time = now() - timedelta(minutes=_JOBS - number)
        own = {"id": job_id, "name": f"model-{pick.randrange(_NAMES)}", "version": str(number)}
        status = Status.FAILED if pick.random() < 0.01 else Status.SUCCEEDED
        own |= {"folded_name": own["name"], "keywords": f"{own['name']} {number} model.onnx"}
        jobs.append(original | own | {"status": status, "created_at": time})
        for tag in (pick.choice(["nightly", "release"]), f"team-{pick.randrange(1000)}"):
            tags.append({"job_id": job_id, "tag": tag, "created_at": time})
    session.execute(insert(Job), jobs)
    session.execute(insert(Tag), tags)
