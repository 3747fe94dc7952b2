"""GET /keys: for admins."""

from fastapi import APIRouter, Request, Response

from fusewright.app.access import ADMIN
from fusewright.app.dependencies import TheBackends
from fusewright.app.web.rendering import render
from fusewright.store import keys

router = APIRouter(dependencies=[ADMIN])


@router.get("/keys")
def show_keys(request: Request, backends: TheBackends) -> Response:
    with backends.database.transaction() as session:
        every = keys.every(session)
    in_use_first = sorted(every, key=lambda key: key.revoked_at is not None)
    return render(request, "keys.html", keys=in_use_first)
