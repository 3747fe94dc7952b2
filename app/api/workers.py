"""/v1/workers: who runs the jobs, and how many wait."""

from fastapi import APIRouter

from fusewright.app.dependencies import Records
from fusewright.app.schemas import Backlog, Worker, Workers
from fusewright.store import jobs, workers

router = APIRouter(prefix="/v1/workers", tags=["workers"])


@router.get("")
async def list_workers(records: Records) -> Workers:
    """A worker that stops leaves the list. One that dies stays for a day, as offline."""
    return Workers(
        items=list(map(Worker.of, await records(workers.every))),
        queue=list(map(Backlog.model_validate, await records(jobs.backlog))),
    )
