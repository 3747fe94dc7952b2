"""From a form to a committed job. The checks come first, so that a refusal stores nothing."""

from collections.abc import Callable

from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from app.forms import Form, Kind, Part
from app.problems import InvalidFormError
from optimizer.errors import InvalidModelError, InvalidOptionsError, InvalidSamplesError
from optimizer.options import parse_options
from store import jobs, uploads
from store.backends import Backends
from store.errors import ConflictError
from store.tables import Job, Upload, UploadKind

_ROLES = {
    "model": UploadKind.MODEL,
    "calibration": UploadKind.DATASET,
    "evaluation": UploadKind.DATASET,
}
JOB_FIELDS = {
    **dict.fromkeys(_ROLES, Kind.FILE),
    **{f"{role}_id": Kind.TEXT for role in _ROLES},
    "plan": Kind.DOCUMENT,
    "options": Kind.TEXT,
}
UPLOAD_FIELDS = {"file": Kind.FILE}


def submit_job(backends: Backends, form: Form, idempotency_key: str | None) -> Job:
    options = parse_options(form["options"].text() if "options" in form else None)
    _check_files(form)
    with backends.database.transaction() as session:
        stored = {
            role: uploads.get(session, kind, form[f"{role}_id"].text())
            for role, kind in _ROLES.items()
            if f"{role}_id" in form
        }
    # Blobs are written outside the transaction, which would otherwise lock SQLite for as long.
    sent = {role: backends.blobs.put(form[role].content) for role in _ROLES if role in form}
    plan = backends.blobs.put(form["plan"].content).sha256 if "plan" in form else None
    plan_name = _name(form["plan"]) if plan else None

    def describe(session: Session) -> jobs.Submission:
        files = stored | {
            role: uploads.add(session, _ROLES[role], _name(form[role]), blob)
            for role, blob in sent.items()
        }
        calibration, evaluation = files.get("calibration"), files.get("evaluation")
        return jobs.Submission(files["model"], options, calibration, evaluation, plan, plan_name)

    return _enqueue(backends, describe, idempotency_key)


def retry_job(backends: Backends, job_id: str, idempotency_key: str | None) -> Job:
    return _enqueue(
        backends, lambda session: jobs.submission_to_retry(session, job_id), idempotency_key
    )


def store_upload(backends: Backends, kind: UploadKind, form: Form) -> Upload:
    if "file" not in form:
        raise InvalidFormError(f"Send the {kind} in the field 'file', as in -F file=@FILE.")
    _refuse_if_empty(form["file"], kind)
    blob = backends.blobs.put(form["file"].content)
    with backends.database.transaction() as session:
        return uploads.add(session, kind, _name(form["file"]), blob)


def _enqueue(
    backends: Backends, describe: Callable[[Session], jobs.Submission], key: str | None
) -> Job:
    # A second round finds the job of a request that used the same key at the same moment.
    for _ in range(2):
        try:
            with backends.database.transaction() as session:
                submission = describe(session)
                if key and (earlier := jobs.find_repeat(session, submission, key)):
                    return earlier
                job = jobs.create(session, submission, key)
        except IntegrityError:
            continue
        backends.queue.wake(job.id)
        return job
    raise ConflictError("One of the job's files was deleted just now. Upload it again.")


def _check_files(form: Form) -> None:
    if "model" not in form and "model_id" not in form:
        raise InvalidModelError(
            "A job needs a model. Send one as -F model=@FILE, or name a stored one in model_id."
        )
    for role, kind in _ROLES.items():
        if role in form and f"{role}_id" in form:
            raise InvalidFormError(f"Send '{role}' or '{role}_id', not both.")
        if role in form:
            _refuse_if_empty(form[role], kind)
    if "plan" in form and form["plan"].is_empty:
        raise InvalidOptionsError("The plan is empty. Send the plan.json of an earlier job.")


def _refuse_if_empty(part: Part, kind: UploadKind) -> None:
    if part.is_empty:
        error = InvalidModelError if kind == UploadKind.MODEL else InvalidSamplesError
        raise error(f"The file '{_name(part)}' is empty. Check that it was written in full.")


def _name(part: Part) -> str:
    return part.file_name or part.field
