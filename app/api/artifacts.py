"""/v1/jobs/{id}/artifacts and /report: what a job delivered."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from fusewright.app.dependencies import TheBackends
from fusewright.app.downloads import download
from fusewright.app.problems import documented
from fusewright.optimizer.artifacts import REPORT_JSON
from fusewright.optimizer.report import Report
from fusewright.store import artifacts, jobs

router = APIRouter(
    prefix="/v1/jobs/{job_id}",
    tags=["artifacts"],
    responses=documented({404: "No such job or artifact", 409: "The job has not ended"}),
)

_BYTES = {
    "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    # The reports have types of their own.
    "*/*": {},
}
_DOWNLOAD: dict[int | str, dict[str, Any]] = {
    200: {"description": "The file; its ETag is its SHA-256", "content": _BYTES},
    206: {"description": "The bytes that `Range` asked for", "content": _BYTES},
    304: {"description": "`If-None-Match` names the file's ETag"},
    **documented({416: "`Range` lies beyond the file"}),
}


@router.get("/report", response_model=Report)
def get_report(job_id: str, request: Request, backends: TheBackends) -> Response:
    """The evidence: the artifact report.json, byte for byte."""
    return get_artifact(job_id, REPORT_JSON, request, backends)


@router.head("/artifacts/{name}", response_class=Response, name="head_artifact")
@router.get("/artifacts/{name}", response_class=Response, responses=_DOWNLOAD)
def get_artifact(job_id: str, name: str, request: Request, backends: TheBackends) -> Response:
    with backends.database.transaction() as session:
        job = jobs.get(session, job_id)
    artifact = artifacts.find(job, name)
    return download(request, artifact, partial(artifacts.read, backends.blobs, job, artifact))
