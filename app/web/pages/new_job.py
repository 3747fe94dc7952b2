"""GET /new and /new/comparison: the one form that makes both kinds of job."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel
from sqlalchemy.orm import Session

from fusewright.app.access import SUBMIT, Caller, Submitter
from fusewright.app.dependencies import TheBackends
from fusewright.app.web import option_values
from fusewright.app.web.advice import advice_on
from fusewright.app.web.option_layout import CHOICES, COMPARISON, OPTIMIZATION
from fusewright.app.web.rendering import render
from fusewright.optimizer.options import Label, parse_options
from fusewright.store import jobs, uploads, workers
from fusewright.store.tables import UPLOAD_ROLES, Job, Upload, UploadKind

# What makes two jobs' models run as they did in their own jobs.
_HOW_TO_RUN = ("task", "threads", "shapes", "batch_size", "state", "preprocess", "include_samples")

router = APIRouter(dependencies=[SUBMIT])


class Start(BaseModel):
    """What the form begins with."""

    again: Label | None = None
    """A job whose files and options are taken."""
    baseline: Label | None = None
    """A job whose samples and options are taken, and which the new one is gated against."""
    like: Label | None = None
    """A job whose samples are taken, with the options that say how to run a model."""
    change: str | None = None
    """Options, as JSON, that replace those of the job."""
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
    request: Request, caller: Submitter, backends: TheBackends, start: Annotated[Start, Query()]
) -> Response:
    with backends.database.transaction() as session:
        prefill = _prefill(session, start, caller)
        files = prefill.files | {
            role: uploads.get(session, kind, upload_id)
            for role, kind in UPLOAD_ROLES.items()
            if (upload_id := getattr(start, f"{role}_id"))
        }
        newest = uploads.UploadQuery()
        stored = {kind: uploads.search(session, kind, newest).items for kind in UploadKind}
        online = [each for each in workers.every(session) if each.status != "offline"]
    advice = prefill.earlier and advice_on(prefill.earlier)
    return render(
        request,
        "new_job.html",
        kind="optimization" if request.scope["route"].path == "/new" else "comparison",
        layouts={"optimization": OPTIMIZATION, "comparison": COMPARISON},
        choices=CHOICES,
        lacking={
            p for p in CHOICES["platforms"] if online and all(p not in x.platforms for x in online)
        },
        typed=prefill.typed,
        is_changed=start.change is not None,
        files=files,
        offered={role: _with(files.get(role), stored[kind]) for role, kind in UPLOAD_ROLES.items()},
        earlier=prefill.earlier,
        blamed=advice.at_fault if advice else (),
        max_upload_mb=backends.settings.max_upload_mb,
    )


def _prefill(session: Session, start: Start, caller: Caller) -> _Prefill:
    job_id = start.again or start.baseline or start.like
    if job_id is None:
        return _Prefill({}, {})
    job = jobs.find(session, job_id)
    options = _changed(caller.options_of(job), start.change)
    typed = option_values.as_typed(OPTIMIZATION.fields, options)
    # It belongs to the plan, which the form cannot take over.
    typed.pop("point", None)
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


def _changed(options: dict[str, Any], change: str | None) -> dict[str, Any]:
    """A section such as `accuracy` keeps the keys that the change does not name."""
    new = parse_options(change).model_dump(mode="json", exclude_unset=True)
    limits = {x: options.get(x, {}) | new[x] for x in ("accuracy", "gate") if x in new}
    return options | new | limits


def _with(chosen: Upload | None, newest: list[Upload]) -> list[Upload]:
    return newest if chosen is None or chosen in newest else [chosen, *newest]
