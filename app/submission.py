"""From a form to a committed job. The checks come first, so that a refusal stores nothing."""

from collections.abc import Callable, Iterable, Mapping

import structlog
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from fusewright.app.forms import FieldKind, Form, Part
from fusewright.app.problems import InvalidFormError
from fusewright.optimizer.errors import InvalidModelError, InvalidOptionsError, InvalidSamplesError
from fusewright.optimizer.options import check_point, parse_options
from fusewright.store import blob_gc, submissions, uploads
from fusewright.store.backends import Backends
from fusewright.store.errors import ConflictError
from fusewright.store.roster import Roster
from fusewright.store.submissions import Sender, Submission
from fusewright.store.tables import UPLOAD_ROLES, Job, Upload, UploadKind

log = structlog.get_logger()


def _fields(*roles: str) -> dict[str, FieldKind]:
    by_id = {f"{role}_id": FieldKind.TEXT for role in roles}
    return {**dict.fromkeys(roles, FieldKind.FILE), **by_id, "options": FieldKind.TEXT}


JOB_FIELDS = {**_fields("model", "calibration", "evaluation"), "plan": FieldKind.DOCUMENT}
COMPARISON_FIELDS = _fields("model", "candidate", "evaluation")
UPLOAD_FIELDS = {"file": FieldKind.FILE}


def submit(backends: Backends, form: Form, fields: Mapping[str, FieldKind], sender: Sender) -> Job:
    options = parse_options(form["options"].text() if "options" in form else None)
    _check_files(form, fields)
    if "plan" in fields:
        check_point(options, has_plan="plan" in form)
    with backends.database.transaction() as session:
        if not submissions.is_repeat(session, sender):
            submissions.check_options(session, options, fields, backends.settings)
        stored = {
            role: uploads.get(session, kind, form[f"{role}_id"].text())
            for role, kind in UPLOAD_ROLES.items()
            if f"{role}_id" in form
        }
    # Blobs are written outside the transaction, which would otherwise lock SQLite for as long.
    kept = {
        field: blob_gc.keep(backends, form[field].content)
        for field in (*UPLOAD_ROLES, "plan")
        if field in form
    }
    plan = (kept["plan"].sha256, _name(form["plan"])) if "plan" in kept else (None, None)

    def describe(session: Session) -> Submission:
        sent = {role: (_name(form[role]), kept[role]) for role in UPLOAD_ROLES if role in kept}
        return Submission(stored | uploads.add_all(session, sent, sender.key_id), options, *plan)

    return enqueue(backends, describe, sender, [blob.sha256 for blob in kept.values()])


def store_upload(backends: Backends, kind: UploadKind, form: Form, key_id: str | None) -> Upload:
    if "file" not in form:
        raise InvalidFormError(f"Send the {kind} in the field 'file', as in -F file=@FILE.")
    _refuse_if_empty(form["file"], kind)
    return uploads.store(backends, kind, _name(form["file"]), form["file"].content, key_id)


def enqueue(
    backends: Backends,
    describe: Callable[[Session], Submission],
    sender: Sender,
    kept: Iterable[str] = (),
) -> Job:
    # A second round finds the job of a request that used the same key at the same moment.
    for _ in range(2):
        try:
            with backends.database.transaction() as session:
                submission = describe(session)
                job, is_new = submissions.admit(session, submission, sender, backends.settings)
                blob_gc.confirm(session, filter(None, [*kept, job.plan_sha256]))
                route = job.woken_at and Roster.read(session).route(job)
        except IntegrityError:
            continue
        if is_new:
            log.info("Job queued", job=job.id, key=sender.key_id, target=job.target)
        if is_new and route:
            backends.queue.wake(job.id, route)
        return job
    raise ConflictError("One of the job's files was deleted just now. Upload it again.")


def _check_files(form: Form, fields: Mapping[str, FieldKind]) -> None:
    for role, kind in UPLOAD_ROLES.items():
        given = [field for field in (role, f"{role}_id") if field in form]
        if role in fields and kind == UploadKind.MODEL and not given:
            raise InvalidModelError(
                f"A job needs a {role}. "
                f"Send one as -F {role}=@FILE, or name a stored one in {role}_id."
            )
        if len(given) > 1:
            raise InvalidFormError(f"Send '{role}' or '{role}_id', not both.")
        if role in form:
            _refuse_if_empty(form[role], kind)
    if "plan" in form and not form["plan"].size:
        raise InvalidOptionsError("The plan is empty. Send the plan.json of an earlier job.")


def _refuse_if_empty(part: Part, kind: UploadKind) -> None:
    if not part.size:
        error = InvalidModelError if kind == UploadKind.MODEL else InvalidSamplesError
        raise error(f"The file '{_name(part)}' is empty. Check that it was written in full.")


def _name(part: Part) -> str:
    return part.file_name or part.field
