"""Jobs, with what went into them and what came out."""

from datetime import datetime
from enum import StrEnum
from typing import Any, get_args

from sqlalchemy import BigInteger, ForeignKey, Index, Integer, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.options import Target
from fusewright.optimizer.process.progress import Stage
from fusewright.store.tables.access import Key
from fusewright.store.tables.base import Base, now

# The target that every machine can run, and that stands in for those that none can.
ANY_CPU = "cpu"
TARGETS: tuple[str, ...] = get_args(Target)


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)


class UploadKind(StrEnum):
    MODEL = "model"
    DATASET = "dataset"


UPLOAD_ROLES = {
    "model": UploadKind.MODEL,
    "candidate": UploadKind.MODEL,
    "calibration": UploadKind.DATASET,
    "evaluation": UploadKind.DATASET,
}


class WebhookStatus(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    ABANDONED = "abandoned"


class Upload(Base):
    """A model or a dataset. Its bytes are the blob `sha256`."""

    __tablename__ = "uploads"
    __table_args__ = (Index(None, "kind", "created_at", "id"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    kind: Mapped[UploadKind]
    name: Mapped[str]
    sha256: Mapped[str] = mapped_column(index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    created_at: Mapped[datetime]
    # When the same file last came again, which retention counts from.
    resent_at: Mapped[datetime | None]


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "created_at", "id"),
        Index(None, "status", "created_at", "id"),
        Index(None, "name", "created_at", "id"),
        Index(None, "version", "created_at", "id"),
        Index(None, "model_id", "created_at", "id"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    key_id: Mapped[str | None] = mapped_column(ForeignKey(Key.id))
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    retry_of: Mapped[str | None]
    name: Mapped[str | None]
    version: Mapped[str | None]
    options: Mapped[dict[str, Any]]
    target: Mapped[str] = mapped_column(server_default=ANY_CPU)
    real_hardware: Mapped[bool] = mapped_column(server_default=false())
    baseline_id: Mapped[str | None] = mapped_column(index=True)
    model_id: Mapped[str] = mapped_column(ForeignKey(Upload.id))
    # Set in a comparison alone: the model that is judged against `model`.
    candidate_id: Mapped[str | None] = mapped_column(ForeignKey(Upload.id), index=True)
    calibration_id: Mapped[str | None] = mapped_column(ForeignKey(Upload.id), index=True)
    evaluation_id: Mapped[str | None] = mapped_column(ForeignKey(Upload.id), index=True)
    plan_sha256: Mapped[str | None] = mapped_column(index=True)
    plan_name: Mapped[str | None]

    status: Mapped[Status] = mapped_column(default=Status.QUEUED)
    stage: Mapped[Stage | None]
    progress: Mapped[float] = mapped_column(default=0.0)
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None] = mapped_column(index=True)

    attempts: Mapped[int] = mapped_column(default=0)
    # Rises with every claim, so that a worker that lost its lease can write no more.
    fence: Mapped[int] = mapped_column(default=0)
    worker: Mapped[str | None]
    lease_expires_at: Mapped[datetime | None]
    # When a wake-up was last sent. Null asks the sweeper for one at once.
    woken_at: Mapped[datetime | None]

    error_code: Mapped[ErrorCode | None]
    error_message: Mapped[str | None]
    verdict: Mapped[str | None]
    summary: Mapped[dict[str, Any] | None]
    gate: Mapped[dict[str, Any] | None]
    gate_passed: Mapped[bool | None]

    model: Mapped[Upload] = relationship(foreign_keys=model_id, lazy="joined", viewonly=True)
    candidate: Mapped[Upload | None] = relationship(
        foreign_keys=candidate_id, lazy="joined", viewonly=True
    )
    calibration: Mapped[Upload | None] = relationship(
        foreign_keys=calibration_id, lazy="joined", viewonly=True
    )
    evaluation: Mapped[Upload | None] = relationship(
        foreign_keys=evaluation_id, lazy="joined", viewonly=True
    )
    artifacts: Mapped[list["Artifact"]] = relationship(
        lazy="selectin", order_by="Artifact.position", viewonly=True
    )
    key: Mapped[Key | None] = relationship(lazy="joined", viewonly=True)
    webhook: Mapped["Webhook | None"] = relationship(lazy="joined", viewonly=True)

    @property
    def without_a_model(self) -> str | None:
        """What it is, if not an optimization that succeeded: "a comparison", or its status."""
        if self.candidate_id:
            return "a comparison"
        return None if self.status == Status.SUCCEEDED else self.status

    @property
    def uploads(self) -> dict[str, Upload]:
        """By role."""
        return {role: upload for role in UPLOAD_ROLES if (upload := getattr(self, role))}


class PartOfJob(Base):
    __abstract__ = True

    job_id: Mapped[str] = mapped_column(
        ForeignKey(Job.id, ondelete="CASCADE"), primary_key=True, sort_order=-1
    )


class Tag(PartOfJob):
    __tablename__ = "tags"
    __table_args__ = (Index(None, "tag", "created_at", "job_id"),)

    tag: Mapped[str] = mapped_column(primary_key=True)
    # The job's own, so that a tag's newest jobs are found without sorting them all.
    created_at: Mapped[datetime]


class Event(Base):
    """A step in a job's life. Those with a message make up its log."""

    __tablename__ = "events"
    __table_args__ = (Index(None, "job_id", "id"),)

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    job_id: Mapped[str] = mapped_column(ForeignKey(Job.id, ondelete="CASCADE"))
    time: Mapped[datetime] = mapped_column(default=now)
    status: Mapped[Status]
    stage: Mapped[Stage | None]
    progress: Mapped[float]
    message: Mapped[str | None]


class Artifact(PartOfJob):
    """A file that a job delivered: the blob `sha256`, unless it is the bundle."""

    __tablename__ = "artifacts"

    name: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int]
    sha256: Mapped[str] = mapped_column(index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    crc32: Mapped[int] = mapped_column(BigInteger)
    # Set on the bundle alone: the version of the layout that rebuilds it from the others.
    bundle_format: Mapped[int | None]


class Webhook(PartOfJob):
    """The outbox. A row is made with its job, and is sent once that has ended."""

    __tablename__ = "webhooks"
    __table_args__ = (Index(None, "status", "due_at"),)

    url: Mapped[str]
    status: Mapped[WebhookStatus] = mapped_column(default=WebhookStatus.PENDING)
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime] = mapped_column(default=now)
    last_error: Mapped[str | None]
