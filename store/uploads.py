"""Stored models and datasets."""

import hashlib
from collections.abc import Mapping
from typing import IO

from pydantic import Field
from sqlalchemy import delete as delete_rows
from sqlalchemy import or_, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from fusewright.optimizer.options import Label
from fusewright.store import blob_gc
from fusewright.store.backends import Backends
from fusewright.store.blobs import Digest
from fusewright.store.database import insert_into
from fusewright.store.errors import ConflictError, NotFoundError
from fusewright.store.paging import Page, PageQuery, page_of
from fusewright.store.tables import UPLOAD_ROLES, Job, Upload, UploadKind, now

NAMED_BY = [getattr(Job, f"{role}_id") for role in UPLOAD_ROLES]


class UploadQuery(PageQuery):
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    name: Label | None = Field(None, description="The file's name")


def add(session: Session, kind: UploadKind, name: str, blob: Digest) -> Upload:
    """Record a kept blob. The same bytes under the same name get the same record."""
    upload_id = hashlib.sha256(f"{kind}/{blob.sha256}/{name}".encode()).hexdigest()[:32]
    row = insert_into(session, Upload).values(
        id=upload_id, kind=kind, name=name, sha256=blob.sha256, size=blob.size, created_at=now()
    )
    session.execute(row.on_conflict_do_update(index_elements=["id"], set_={"resent_at": now()}))
    return get(session, kind, upload_id)


def store(backends: Backends, kind: UploadKind, name: str, file: IO[bytes]) -> Upload:
    """Keep a file, and record it in a transaction of its own."""
    blob = blob_gc.keep(backends, file)
    with backends.database.transaction() as session:
        upload = add(session, kind, name, blob)
        blob_gc.confirm(session, [blob.sha256])
    return upload


def add_all(session: Session, files: Mapping[str, tuple[str, Digest]]) -> dict[str, Upload]:
    """Names and blobs, by role. In one order, so two requests cannot each wait for the other."""
    ordered = sorted(
        files.items(), key=lambda each: (each[1][1].sha256, each[1][0], UPLOAD_ROLES[each[0]])
    )
    return {role: add(session, UPLOAD_ROLES[role], *file) for role, file in ordered}


def get(session: Session, kind: UploadKind, upload_id: str) -> Upload:
    upload = session.get(Upload, upload_id) if upload_id.isprintable() else None
    if upload is None or upload.kind != kind:
        raise NotFoundError(f"No {kind} has the id '{upload_id:.80}'. /v1/{kind}s lists them.")
    return upload


def search(session: Session, kind: UploadKind, query: UploadQuery) -> Page[Upload]:
    conditions = [Upload.kind == kind]
    if query.sha256:
        conditions.append(Upload.sha256 == query.sha256)
    if query.name:
        conditions.append(Upload.name == query.name)
    return page_of(session, select(Upload).where(*conditions), Upload.created_at, Upload.id, query)


def delete(session: Session, kind: UploadKind, upload_id: str) -> None:
    """Refused while any job names it, since a job can be retried for as long as it is kept."""
    upload = get(session, kind, upload_id)
    uses = or_(*(column == upload_id for column in NAMED_BY))
    if users := session.scalars(select(Job.id).where(uses).limit(3)).all():
        raise ConflictError(
            f"The {kind} is in use. Delete its jobs first, such as {', '.join(users)}."
        )
    try:
        session.execute(delete_rows(Upload).where(Upload.id == upload_id))
    except IntegrityError:
        raise ConflictError(f"The {kind} is in use by a job that has just come in.") from None
    blob_gc.release(session, [upload.sha256])
