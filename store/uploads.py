"""Stored models and datasets."""

import hashlib

from pydantic import Field
from sqlalchemy import delete as delete_rows
from sqlalchemy import or_, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from optimizer.options import Label
from store.blobs import Digest
from store.errors import ConflictError, NotFoundError
from store.paging import Page, PageQuery, page_of
from store.tables import Job, Upload, UploadKind, now


class UploadQuery(PageQuery):
    sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    name: Label | None = Field(None, description="The file's name")


def add(session: Session, kind: UploadKind, name: str, blob: Digest) -> Upload:
    """Record a stored blob. The same bytes under the same name get the same record."""
    upload_id = hashlib.sha256(f"{kind}/{blob.sha256}/{name}".encode()).hexdigest()[:32]
    insert = sqlite.insert if session.get_bind().dialect.name == "sqlite" else postgresql.insert
    row = insert(Upload).values(
        id=upload_id, kind=kind, name=name, sha256=blob.sha256, size=blob.size, created_at=now()
    )
    session.execute(row.on_conflict_do_nothing())
    return get(session, kind, upload_id)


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
    return page_of(session, Upload, conditions, query)


def delete(session: Session, kind: UploadKind, upload_id: str) -> None:
    """Refused while any job names it, since a job can be retried for as long as it is kept."""
    get(session, kind, upload_id)
    roles = (Job.model_id, Job.calibration_id, Job.evaluation_id)
    uses = or_(*(role == upload_id for role in roles))
    if users := session.scalars(select(Job.id).where(uses).limit(3)).all():
        raise ConflictError(
            f"The {kind} is in use. Delete its jobs first, such as {', '.join(users)}."
        )
    try:
        session.execute(delete_rows(Upload).where(Upload.id == upload_id))
    except IntegrityError:
        raise ConflictError(f"The {kind} is in use by a job that has just come in.") from None
