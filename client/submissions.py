"""From local files to exactly one job, however often a request has to be repeated."""

import json
import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from fusewright.client import uploads
from fusewright.client.connection import Connection, job_path
from fusewright.client.errors import ConflictError, InputError, NotFoundError
from fusewright.client.records import Job
from fusewright.client.sources import Source, source_of
from fusewright.optimizer.artifacts import PLAN
from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.options import Options

File = str | PathLike[str]
GivenOptions = Options | Mapping[str, Any] | None

_ROUTES = {"optimization": "/v1/jobs", "comparison": "/v1/comparisons"}


@dataclass(frozen=True)
class Submission:
    kind: str
    sources: Mapping[str, Source]
    """By role."""
    plan: Source | None
    options: str
    idempotency_key: str

    @property
    def inputs(self) -> list[Path]:
        return [path for source in self.sources.values() for path in (source.path, *source.files)]


def prepare(
    files: Mapping[str, File | None],
    plan: File | None,
    options: GivenOptions,
    idempotency_key: str | None,
) -> Submission:
    """Raises InputError. The options are the server's to judge, since it may know newer ones."""
    if "" in (*files.values(), plan):
        raise InputError("A path is empty, which would send the whole working folder. Give one.")
    sources = {role: _source(role, Path(file)) for role, file in files.items() if file is not None}
    if plan is not None and Path(plan).is_dir():
        plan = Path(plan, PLAN)
    return Submission(
        "comparison" if "candidate" in sources else "optimization",
        sources,
        None if plan is None else source_of(Path(plan), ErrorCode.INVALID_OPTIONS),
        _as_json(options),
        checked_key(idempotency_key),
    )


def checked_key(idempotency_key: str | None) -> str:
    if idempotency_key is None:
        return uuid.uuid4().hex
    if not re.fullmatch(r"[ -~]{1,255}", idempotency_key.strip()):
        raise InputError("An idempotency key is 1 to 255 printable ASCII characters.")
    return idempotency_key.strip()


def send(connection: Connection, submission: Submission) -> Job:
    ids = _stored_ids(connection, submission)
    try:
        return _post(connection, submission, ids)
    except (NotFoundError, ConflictError) as error:
        # Retention, or a user, may delete a stored file between the look-up and the job.
        connection.observer.retrying(error.detail)
        return _post(connection, submission, _stored_ids(connection, submission))


def retry(connection: Connection, job_id: str, idempotency_key: str) -> Job:
    headers = {"Idempotency-Key": idempotency_key}
    job = connection.fetch(Job, "POST", job_path(job_id, "retry"), headers=headers)
    connection.observer.accepted(job)
    return job


def repair(connection: Connection, submission: Submission, job: Job) -> Job | None:
    """If the job failed over a damaged copy of one of its files, mend that and retry the job."""
    if job.error is None or job.error.code != ErrorCode.INTERNAL:
        return None
    # The server has no code of its own for this, but names the file's SHA-256.
    blamed = {role: s for role, s in submission.sources.items() if s.sha256 in job.error.message}
    if not blamed:
        return None
    names = " and ".join(source.name for source in blamed.values())
    connection.observer.retrying(f"The server's copy of {names} is damaged.")
    # All of them, since a job names only the first that it finds damaged.
    for role, source in submission.sources.items():
        uploads.send(connection, role, source)
    return retry(connection, job.id, f"repair-{job.id}")


def _stored_ids(connection: Connection, submission: Submission) -> dict[str, str]:
    return {
        f"{role}_id": uploads.ensure_stored(connection, role, source).id
        for role, source in submission.sources.items()
    }


def _post(connection: Connection, submission: Submission, ids: Mapping[str, str]) -> Job:
    form: dict[str, tuple[str | None, bytes]] = {
        name: (None, text.encode())
        for name, text in (*ids.items(), ("options", submission.options))
    }
    if submission.plan:
        form["plan"] = (submission.plan.name, b"".join(submission.plan.chunks()))
    headers = {"Idempotency-Key": submission.idempotency_key}
    job = connection.fetch(Job, "POST", _ROUTES[submission.kind], files=form, headers=headers)
    connection.observer.accepted(job)
    return job


def _source(role: str, path: Path) -> Source:
    is_model = role in ("model", "candidate")
    code = ErrorCode.INVALID_MODEL if is_model else ErrorCode.INVALID_SAMPLES
    return source_of(path, code, is_model=is_model)


def _as_json(options: GivenOptions) -> str:
    if isinstance(options, Options):
        return options.model_dump_json(exclude_unset=True)
    try:
        return json.dumps(dict(options or {}))
    except (TypeError, ValueError) as error:
        detail = f"The options must be a mapping of plain JSON values ({error})."
        raise InputError(detail, ErrorCode.INVALID_OPTIONS) from None
