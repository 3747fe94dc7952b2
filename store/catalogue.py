"""What the dashboard asks about stored files and the queue. Nothing here commits."""

from collections import Counter
from collections.abc import Collection

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session

from fusewright.optimizer.artifacts import weights_of
from fusewright.store import artifacts, blob_gc, uploads, workers
from fusewright.store.blobs import Digest
from fusewright.store.errors import ConflictError
from fusewright.store.paging import Page, PageQuery, page_of
from fusewright.store.tables import Job, Status, Upload, UploadKind

# A job that names one file in both roles counts once.
_SAME_KIND = {"candidate_id": Job.model_id, "evaluation_id": Job.calibration_id}


def files(session: Session, kind: UploadKind, part: str | None, query: PageQuery) -> Page[Upload]:
    """Those whose name holds `part`, or whose id or SHA-256 begins with it."""
    matches = select(Upload).where(Upload.kind == kind)
    if part:
        matches = matches.where(
            Upload.name.icontains(part, autoescape=True)
            | Upload.id.startswith(part, autoescape=True)
            | Upload.sha256.startswith(part, autoescape=True)
        )
    return page_of(session, matches, Upload.created_at, Upload.id, query)


def uses(session: Session, upload_ids: Collection[str]) -> Counter[str]:
    """How many jobs name each file."""
    counts: Counter[str] = Counter()
    for column in uploads.NAMED_BY:
        named = select(column, func.count()).where(column.in_(upload_ids)).group_by(column)
        if column.key in _SAME_KIND:
            named = named.where(column.is_distinct_from(_SAME_KIND[column.key]))
        counts.update(dict(session.execute(named).all()))
    return counts


def originals(session: Session, upload_ids: Collection[str]) -> set[str]:
    """Those that are some job's `model`, the one role by which jobs can be listed."""
    is_named = exists().where(Job.model_id == Upload.id)
    return set(session.scalars(select(Upload.id).where(Upload.id.in_(upload_ids), is_named)))


def adopt(session: Session, job: Job, name: str) -> Upload:
    """Make a model that a job delivered a stored one. Both name one blob, so nothing is copied."""
    artifact = artifacts.find(job, name)
    if any(other.name == weights_of(name) for other in job.artifacts):
        raise ConflictError(
            f"The {name} of job {job.id[:8]} has its weights in a second file. "
            "Download both, and upload them as one archive."
        )
    blob = Digest(sha256=artifact.sha256, size=artifact.size, crc32=artifact.crc32)
    upload = uploads.add(session, UploadKind.MODEL, f"{job.id[:8]}-{name}", blob)
    blob_gc.confirm(session, [artifact.sha256])
    return upload


def head_of_queue(session: Session, limit: int) -> list[Job]:
    queued = select(Job).where(Job.status == Status.QUEUED).order_by(Job.created_at, Job.id)
    return list(session.scalars(queued.limit(limit)))


def queued_before(session: Session, job: Job) -> int:
    earlier = (Job.status == Status.QUEUED, Job.created_at < job.created_at)
    rivals = workers.rivals_of(session, job)
    return session.scalars(select(func.count()).where(*earlier, rivals)).one()
