"""/v1/models and /v1/datasets: upload once, and name the file by id in any number of jobs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from fusewright.app.access import Submitter
from fusewright.app.dependencies import Records, Removals, TheBackends, run_storing
from fusewright.app.forms import read_form, size_of
from fusewright.app.openapi import UPLOAD_FORM
from fusewright.app.problems import ForbiddenError, documented
from fusewright.app.schemas import Upload, UploadPage
from fusewright.app.submission import UPLOAD_FIELDS, store_upload
from fusewright.store import uploads
from fusewright.store.tables import UploadKind


def router_for(kind: UploadKind) -> APIRouter:
    router = APIRouter(prefix=f"/v1/{kind}s", tags=[f"{kind}s"])
    missing = documented({404: f"No such {kind}"})
    in_use = documented({409: "A job names it"})
    bad_form = documented({413: "Too large", 415: "Not a form"})

    @router.post(
        "",
        name=f"upload_{kind}",
        status_code=201,
        responses=bad_form,
        openapi_extra=UPLOAD_FORM,
    )
    async def upload(
        request: Request, response: Response, caller: Submitter, backends: TheBackends
    ) -> Upload:
        """The same bytes under the same name get the same id. Only a job opens the file."""
        async with read_form(request, UPLOAD_FIELDS, backends.settings) as form:
            stored = await run_storing(
                request, lambda: store_upload(backends, kind, form, caller.key_id), size_of(form)
            )
        response.headers["Location"] = f"{router.prefix}/{stored.id}"
        return Upload.model_validate(stored)

    @router.get("", name=f"list_{kind}s")
    async def search(
        records: Records, query: Annotated[uploads.UploadQuery, Query()]
    ) -> UploadPage:
        """Newest first, with those that came as part of a job."""
        return UploadPage.model_validate(await records(uploads.search, kind, query))

    @router.get("/{upload_id}", name=f"get_{kind}", responses=missing)
    async def get(upload_id: str, records: Records) -> Upload:
        return Upload.model_validate(await records(uploads.get, kind, upload_id))

    @router.delete(
        "/{upload_id}",
        name=f"delete_{kind}",
        status_code=204,
        responses=missing | in_use,
    )
    async def delete(upload_id: str, caller: Submitter, records: Removals) -> None:
        if not caller.may_manage(await records(uploads.get, kind, upload_id)):
            raise ForbiddenError(
                f"The {kind} was not sent with this key alone. Ask an admin to delete it."
            )
        await records(uploads.delete, kind, upload_id)

    return router
