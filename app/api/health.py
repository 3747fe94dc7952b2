"""/healthz and /readyz, for process managers and load balancers."""

import structlog
from fastapi import APIRouter

from app.dependencies import TheBackends
from app.problems import NotReadyError, documented
from app.schemas import Health

router = APIRouter(tags=["health"])

log = structlog.get_logger()


@router.get("/healthz")
async def check_health() -> Health:
    """The process answers."""
    return Health()


@router.get("/readyz", responses=documented({503: "One of them does not answer"}))
def check_readiness(backends: TheBackends) -> Health:
    """The database, the broker and the blob store answer."""
    checks = {
        "database": backends.database.check,
        "broker": backends.queue.check,
        "blob store": backends.blobs.check,
    }
    failed = []
    for name, check in checks.items():
        try:
            check()
        except Exception as error:
            log.warning("Not ready", part=name, error=str(error))
            failed.append(name)
    if failed:
        raise NotReadyError(f"Unavailable: {', '.join(failed)}. The server's log has the cause.")
    return Health()
