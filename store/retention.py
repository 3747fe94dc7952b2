"""Deletes what is older than the operator wants to keep."""

from contextlib import suppress
from datetime import datetime

from sqlalchemy import Select, exists, func, select
from sqlalchemy.orm import aliased

from fusewright.store import jobs, uploads
from fusewright.store.database import Database, clock
from fusewright.store.errors import ConflictError, NotFoundError
from fusewright.store.tables import NAMED_BY, Job, Upload, UploadKind, Webhook, WebhookStatus

_AT_ONCE = 500


def enforce(database: Database, days: float) -> int:
    """Returns how many jobs and files it deleted. Each has a transaction of its own."""
    with database.transaction() as session:
        limit = clock(session, -days * 86_400)
        job_ids = session.scalars(_old_jobs(limit).limit(_AT_ONCE)).all()
    deleted = 0
    for job_id in job_ids:
        with suppress(NotFoundError, ConflictError), database.transaction() as session:
            jobs.delete(session, job_id)
            deleted += 1
    with database.transaction() as session:
        files = session.execute(_old_uploads(limit).limit(_AT_ONCE)).all()
    for kind, upload_id in files:
        with suppress(NotFoundError, ConflictError), database.transaction() as session:
            # It may have been sent again since it was listed.
            if session.scalar(_old_uploads(limit).where(Upload.id == upload_id).with_for_update()):
                uploads.delete(session, kind, upload_id)
                deleted += 1
    return deleted


def _old_jobs(limit: datetime) -> Select[str]:
    """A baseline stays while a recent job names it, so a pipeline that uses one keeps it."""
    later = aliased(Job)
    is_recent = later.finished_at.is_(None) | (later.finished_at >= limit)
    return select(Job.id).where(
        Job.finished_at < limit,
        ~exists().where(later.baseline_id == Job.id, is_recent),
        ~exists().where(Webhook.job_id == Job.id, Webhook.status == WebhookStatus.PENDING),
    )


def _old_uploads(limit: datetime) -> Select[UploadKind, str]:
    return select(Upload.kind, Upload.id).where(
        func.coalesce(Upload.resent_at, Upload.created_at) < limit,
        *(~exists().where(column == Upload.id) for column in NAMED_BY),
    )
