"""What the pages' scripts need beyond /v1. These routes are no part of the API's contract."""

import json
import shlex
from typing import Literal

from fastapi import APIRouter, Request
from pydantic import BaseModel
from sqlalchemy.orm import Session

from fusewright.app.access import Submitter
from fusewright.app.dependencies import Records, TheBackends, run_storing
from fusewright.app.forms import read_json
from fusewright.app.submission import COMPARISON_FIELDS, JOB_FIELDS
from fusewright.app.web import option_values
from fusewright.app.web.option_layout import COMPARISON, OPTIMIZATION
from fusewright.app.web.wording import link
from fusewright.optimizer.artifacts import MODEL, NATIVE_MODEL
from fusewright.optimizer.options import Options
from fusewright.store import jobs, submissions, uploads
from fusewright.store.tables import UPLOAD_ROLES

router = APIRouter(prefix="/dashboard")


class FormDraft(BaseModel):
    """A form as it stands, with names in place of its files."""

    kind: Literal["optimization", "comparison"]
    origin: str
    fields: dict[str, str]
    files: dict[str, str]
    stored: dict[str, str]


class Review(BaseModel):
    options: str
    """JSON as text, since a script would round a large seed."""
    errors: dict[str, str]
    doubts: dict[str, str | None]
    """About the files' names, by role."""
    curl: str


@router.post("/review")
async def review_draft(
    request: Request, caller: Submitter, backends: TheBackends, records: Records
) -> Review:
    """Checks the options before any upload starts."""
    draft = await read_json(request, FormDraft)
    is_comparison = draft.kind == "comparison"
    layout, roles = (COMPARISON, COMPARISON_FIELDS) if is_comparison else (OPTIMIZATION, JOB_FIELDS)

    def read(session: Session) -> option_values.CheckedOptions:
        def check(options: Options) -> None:
            submissions.check_options(session, options, roles, backends.settings)

        return option_values.read(layout.fields, draft.fields, check)

    reading = await records(read)
    options = json.dumps(reading.options, ensure_ascii=False)
    curl = _curl(draft, layout.route, options, has_key=caller.key is not None)
    doubts = {
        role: kind.doubt_about(draft.files.get(role, "")) for role, kind in UPLOAD_ROLES.items()
    }
    return Review(options=options, errors=reading.errors, doubts=doubts, curl=curl)


@router.post("/example")
async def store_example(request: Request, backends: TheBackends) -> dict[str, str]:
    """The fields of the example's job."""
    ids = await run_storing(request, lambda: request.app.state.example.stored(backends))
    options = json.dumps({"name": "example", "time_budget_s": 60})
    return {**{f"{role}_id": upload_id for role, upload_id in ids.items()}, "options": options}


@router.post("/pair")
def store_pair(
    caller: Submitter, backends: TheBackends, a: str, b: str, native: bool = False
) -> dict[str, str]:
    """Stores two jobs' delivered models, and names the form that times them together."""
    name = NATIVE_MODEL if native else MODEL
    with backends.database.transaction() as session:
        first, second = (
            uploads.adopt(session, jobs.get(session, id), name, caller.key_id).id for id in (a, b)
        )
    return {"url": link("/new/comparison", model_id=first, candidate_id=second, like=b)}


def _curl(draft: FormDraft, route: str, options: str, *, has_key: bool) -> str:
    lines = [f"curl {shlex.quote(f'{draft.origin}{route}?wait=600')}"]
    if has_key:
        lines.append('-H "Authorization: Bearer $FUSEWRIGHT_API_KEY"')
    lines += [_field(f"{role}=@{_curl_name(name)}") for role, name in draft.files.items()]
    lines += [_field(f"{role}_id={upload_id}") for role, upload_id in draft.stored.items()]
    if options != "{}":
        # After -F, a semicolon would start an attribute of the part.
        lines.append(_field(f"options={options}", "--form-string" if ";" in options else "-F"))
    return " \\\n  ".join(lines)


def _field(content: str, flag: str = "-F") -> str:
    return f"{flag} {shlex.quote(content)}"


def _curl_name(file_name: str) -> str:
    if not set(file_name) & set(',;"'):
        return file_name
    return '"' + file_name.replace("\\", "\\\\").replace('"', '\\"') + '"'
