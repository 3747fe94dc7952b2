"""GET /models and /datasets: the stored files."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from fusewright.app.dependencies import TheBackends
from fusewright.app.web.rendering import render
from fusewright.app.web.search import Search
from fusewright.store import uploads
from fusewright.store.tables import UploadKind

_PAGE = 25

router = APIRouter()


def _add_page(kind: UploadKind) -> None:
    @router.get(f"/{kind}s", name=f"show_{kind}s")
    def show(
        request: Request, backends: TheBackends, search: Annotated[Search, Query()]
    ) -> Response:
        with backends.database.transaction() as session:
            query = uploads.UploadQuery(limit=_PAGE, cursor=search.cursor)
            page = uploads.search(session, kind, query, search.q)
            uses = uploads.uses(session, [file.id for file in page.items])
        return render(
            request,
            "files.html",
            kind=kind.value,
            page=page,
            uses=uses,
            search=search,
            max_upload_mb=backends.settings.max_upload_mb,
        )


for each in UploadKind:
    _add_page(each)
