"""/v1/workers: who runs the jobs, and how many wait."""

from fastapi import APIRouter

from fusewright.app.dependencies import Records
from fusewright.app.schemas import Workers
from fusewright.store import jobs, workers

router = APIRouter(prefix="/v1/workers", tags=["workers"])


@router.get("")
async def list_workers(records: Records) -> Workers:
    """A worker that stops leaves the list. One that dies stays for a day, as offline."""
    return Workers(items=await records(workers.every), queue=await records(jobs.backlog))
