"""/healthz, /readyz and /metrics, for process managers, load balancers and Prometheus."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import anyio
import structlog
from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from fusewright.app import metrics
from fusewright.app.dependencies import TheBackends
from fusewright.app.problems import NotReadyError, documented
from fusewright.app.schemas import Health
from fusewright.store.errors import UnavailableError
from fusewright.store.logs import cause_of

_ANSWER_S = 4

router = APIRouter(tags=["health"])

log = structlog.get_logger()


@router.get("/healthz")
async def check_health() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz", responses=documented({503: "One does not answer, or the disk is full"}))
async def check_readiness(backends: TheBackends) -> Health:
    """The database, the broker and the blob store answer, and the disk is not full."""

    def check_blobs() -> None:
        backends.blobs.check()
        # If it is the database that is away, its own check says so.
        with suppress(UnavailableError):
            backends.check_blobs()

    checks = {
        "database": backends.database.check,
        "broker": backends.queue.check,
        "blob store": check_blobs,
        "disk space": backends.check_room,
    }
    answers = await asyncio.gather(*(_answers(name, check) for name, check in checks.items()))
    if failed := [name for name, answered in zip(checks, answers, strict=True) if not answered]:
        raise NotReadyError(f"Unavailable: {', '.join(failed)}. The server's log has the cause.")
    return Health()


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request, backends: TheBackends) -> PlainTextResponse:
    """For Prometheus. They hold no names."""
    text = metrics.render(backends.database, request.app.state.metrics)
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _answers(name: str, check: Callable[[], None]) -> bool:
    try:
        with anyio.fail_after(_ANSWER_S):
            await anyio.to_thread.run_sync(check, abandon_on_cancel=True)
    except Exception as error:
        log.warning("Not ready", part=name, error=cause_of(error))
        return False
    return True
