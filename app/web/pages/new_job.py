"""GET /new and /new/comparison: the forms that make a job."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel
from sqlalchemy.orm import Session

from fusewright.app.access import SUBMIT
from fusewright.app.dependencies import TheBackends
from fusewright.app.web import option_values
from fusewright.app.web.option_layout import CHOICES, COMPARISON, OPTIMIZATION, FormLayout
from fusewright.app.web.rendering import render
from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.options import Label
from fusewright.store import jobs, uploads
from fusewright.store.tables import UPLOAD_ROLES, Job, Upload, UploadKind

# What makes two jobs' models run as they did in their own jobs.
_HOW_TO_RUN = ("task", "threads", "shapes", "preprocess")

router = APIRouter(dependencies=[SUBMIT])


class Start(BaseModel):
    """What the form begins with."""

    again: Label | None = None
    """A job whose files and options are taken."""
    baseline: Label | None = None
    """A job whose samples and options are taken, and which the new one is gated against."""
    like: Label | None = None
    """A job whose samples are taken, with the options that say how to run a model."""
    model_id: Label | None = None
    candidate_id: Label | None = None
    calibration_id: Label | None = None
    evaluation_id: Label | None = None


@dataclass(frozen=True)
class _Prefill:
    files: dict[str, Upload]
    typed: dict[str, str]
    earlier: Job | None = None


@router.get("/new")
@router.get("/new/comparison")
def show_form(
    request: Request, backends: TheBackends, start: Annotated[Start, Query()]
) -> Response:
    layout = OPTIMIZATION if request.scope["route"].path == "/new" else COMPARISON
    with backends.database.transaction() as session:
        prefill = _prefill(session, start, layout)
        files = prefill.files | {
            role: uploads.get(session, kind, upload_id)
            for role, kind in UPLOAD_ROLES.items()
            if (upload_id := getattr(start, f"{role}_id"))
        }
        newest = uploads.UploadQuery()
        stored = {kind: uploads.search(session, kind, newest).items for kind in UploadKind}
    return render(
        request,
        "new_job.html",
        is_comparison=layout is COMPARISON,
        layout=layout,
        choices=CHOICES,
        typed=prefill.typed,
        files=files,
        offered={role: _with(files.get(role), stored[kind]) for role, kind in UPLOAD_ROLES.items()},
        earlier=prefill.earlier,
        blamed=_blamed(prefill.earlier),
        max_upload_mb=backends.settings.max_upload_mb,
    )


def _prefill(session: Session, start: Start, layout: FormLayout) -> _Prefill:
    job_id = start.again or start.baseline or start.like
    if job_id is None:
        return _Prefill({}, {})
    job = jobs.get(session, job_id)
    typed = option_values.as_typed(layout.fields, job.options)
    if start.again:
        return _Prefill(job.uploads, typed, job)
    # A pipeline picks its baseline by tag, and must not pick an experiment.
    typed.pop("tags", None)
    if start.baseline:
        samples = {role: file for role, file in job.uploads.items() if role != "model"}
        return _Prefill(samples, typed | {"version": "", "gate.baseline_job": job.id})
    # Not the calibration samples: the models were fitted to them.
    return _Prefill(
        {"evaluation": job.evaluation} if job.evaluation else {},
        {path: value for path, value in typed.items() if path.startswith(_HOW_TO_RUN)},
    )


def _with(chosen: Upload | None, newest: list[Upload]) -> list[Upload]:
    return newest if chosen is None or chosen in newest else [chosen, *newest]


def _blamed(job: Job | None) -> str | None:
    """The file that made a job fail, where only one can have."""
    if job is None:
        return None
    kinds = {
        ErrorCode.INVALID_MODEL: UploadKind.MODEL,
        ErrorCode.UNSUPPORTED_MODEL: UploadKind.MODEL,
        ErrorCode.INVALID_SAMPLES: UploadKind.DATASET,
    }
    kind = job.error_code and kinds.get(job.error_code)
    suspects = [role for role, file in job.uploads.items() if file.kind == kind]
    return suspects[0] if len(suspects) == 1 else None
