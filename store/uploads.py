"""Stored models and datasets."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import IO, Annotated

from pydantic import AfterValidator, Field
from sqlalchemy import case, func, or_, select
from sqlalchemy import delete as delete_rows
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from fusewright.optimizer.artifacts import weights_of
from fusewright.optimizer.options import Label
from fusewright.store import artifacts, blob_gc
from fusewright.store.backends import Backends
from fusewright.store.blobs import Digest
from fusewright.store.database import insert_into
from fusewright.store.errors import ConflictError, NotFoundError
from fusewright.store.paging import Page, PageQuery, page_of
from fusewright.store.searching import folded, has_words
from fusewright.store.tables import NAMED_BY, UPLOAD_ROLES, Job, Upload, UploadKind, now

_DIGEST = "[0-9a-f]{64}"
# A job that names one file in both roles counts once.
_SAME_KIND = {"candidate_id": Job.model_id, "evaluation_id": Job.calibration_id}


def _checked_digest(given: str) -> str:
    if not re.fullmatch(_DIGEST, given):
        raise ValueError("it must be 64 hexadecimal digits, in lower case")
    return given


class UploadQuery(PageQuery):
    sha256: Annotated[str, AfterValidator(_checked_digest)] | None = Field(
        None, json_schema_extra={"pattern": f"^{_DIGEST}$"}
    )
    name: Label | None = Field(None, description="The file's name")


def add(
    session: Session, kind: UploadKind, name: str, blob: Digest, key_id: str | None = None
) -> Upload:
    """Record a kept blob. The same bytes under the same name get the same record."""
    upload_id = hashlib.sha256(f"{kind}/{blob.sha256}/{name}".encode()).hexdigest()[:32]
    row = insert_into(session, Upload).values(
        id=upload_id,
        kind=kind,
        name=name,
        folded_name=folded(name),
        key_id=key_id,
        sha256=blob.sha256,
        size=blob.size,
        created_at=now(),
    )
    # Sending a copy must not give a key the right to delete what another one relies on.
    again = {"resent_at": now(), "key_id": case((Upload.key_id == key_id, Upload.key_id))}
    session.execute(row.on_conflict_do_update(index_elements=["id"], set_=again))
    return get(session, kind, upload_id)


def store(
    backends: Backends, kind: UploadKind, name: str, file: IO[bytes], key_id: str | None = None
) -> Upload:
    """Keep a file, and record it in a transaction of its own."""
    blob = blob_gc.keep(backends, file)
    with backends.database.transaction() as session:
        upload = add(session, kind, name, blob, key_id)
        blob_gc.confirm(session, [blob.sha256])
    return upload


def add_all(
    session: Session, files: Mapping[str, tuple[str, Digest]], key_id: str | None
) -> dict[str, Upload]:
    """Names and blobs, by role. In one order, so two requests cannot each wait for the other."""
    ordered = sorted(
        files.items(), key=lambda each: (each[1][1].sha256, each[1][0], UPLOAD_ROLES[each[0]])
    )
    return {role: add(session, UPLOAD_ROLES[role], *file, key_id) for role, file in ordered}


def get(session: Session, kind: UploadKind, upload_id: str) -> Upload:
    upload = session.get(Upload, upload_id) if upload_id.isprintable() else None
    if upload is None or upload.kind != kind:
        raise NotFoundError(f"No {kind} has the id '{upload_id:.80}'. /v1/{kind}s lists them.")
    return upload


def search(
    session: Session, kind: UploadKind, query: UploadQuery, text: str | None = None
) -> Page[Upload]:
    """`text` is part of a file's name, or the start of its id or its SHA-256."""
    exact = ((Upload.kind, kind), (Upload.sha256, query.sha256), (Upload.name, query.name))
    matches = select(Upload).where(*(column == value for column, value in exact if value))
    if text:
        matches = matches.where(has_words(text, Upload.folded_name, Upload.id, Upload.sha256))
    return page_of(session, Upload, matches, query)


def delete(session: Session, kind: UploadKind, upload_id: str) -> None:
    """Refused while any job names it, since a job can be retried for as long as it is kept."""
    upload = get(session, kind, upload_id)
    is_user = or_(*(column == upload_id for column in NAMED_BY))
    if users := session.scalars(select(Job.id).where(is_user).limit(3)).all():
        raise ConflictError(
            f"The {kind} is in use. Delete its jobs first, such as {', '.join(users)}."
        )
    try:
        session.execute(delete_rows(Upload).where(Upload.id == upload_id))
    except IntegrityError:
        raise ConflictError(f"The {kind} is in use by a job that has just come in.") from None
    blob_gc.release(session, [upload.sha256])


def uses(session: Session, upload_ids: Collection[str]) -> Counter[str]:
    """How many jobs name each file."""
    counts: Counter[str] = Counter()
    for column in NAMED_BY:
        named = select(column, func.count()).where(column.in_(upload_ids)).group_by(column)
        if column.key in _SAME_KIND:
            named = named.where(column.is_distinct_from(_SAME_KIND[column.key]))
        counts.update(dict(session.execute(named).all()))
    return counts


def adopt(session: Session, job: Job, name: str, key_id: str | None) -> Upload:
    """Make a model that a job delivered a stored one. Both name one blob, so nothing is copied."""
    artifact = artifacts.find(job, name)
    if any(other.name == weights_of(name) for other in job.artifacts):
        raise ConflictError(
            f"The {name} of job {job.id[:8]} has its weights in a second file. "
            "Download both, and upload them as one archive."
        )
    blob = Digest(sha256=artifact.sha256, size=artifact.size, crc32=artifact.crc32)
    upload = add(session, UploadKind.MODEL, f"{job.id[:8]}-{name}", blob, key_id)
    blob_gc.confirm(session, [artifact.sha256])
    return upload
