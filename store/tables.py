"""The records. A change here needs a migration in store/migrations/versions."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    Double,
    Enum,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Text,
    TypeDecorator,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from optimizer.errors import ErrorCode
from optimizer.progress import Stage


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


def now() -> datetime:
    return datetime.now(UTC)


class _UtcDateTime(TypeDecorator[datetime]):
    """SQLite forgets time zones, so every time is stored in UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and self._in_utc(value)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and self._in_utc(value)

    @staticmethod
    def _in_utc(value: datetime) -> datetime:
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


def _as_text(values: type[StrEnum]) -> Enum:
    """A plain text column, so that a new value needs no migration."""
    return Enum(values, native_enum=False, length=32, values_callable=lambda e: list(map(str, e)))


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        str: Text,
        float: Double,
        datetime: _UtcDateTime,
        dict[str, Any]: JSON(none_as_null=True),
        **{values: _as_text(values) for values in (Status, UploadKind, Stage, ErrorCode)},
    }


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


class Job(Base):
    __tablename__ = "jobs"
    __table_args__ = (
        Index(None, "created_at", "id"),
        Index(None, "status", "created_at", "id"),
        Index(None, "name", "created_at", "id"),
    )

    id: Mapped[str] = mapped_column(primary_key=True)
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    retry_of: Mapped[str | None]
    name: Mapped[str | None]
    version: Mapped[str | None]
    options: Mapped[dict[str, Any]]
    model_id: Mapped[str] = mapped_column(ForeignKey(Upload.id), index=True)
    calibration_id: Mapped[str | None] = mapped_column(ForeignKey(Upload.id), index=True)
    evaluation_id: Mapped[str | None] = mapped_column(ForeignKey(Upload.id), index=True)
    plan_sha256: Mapped[str | None]
    plan_name: Mapped[str | None]

    status: Mapped[Status] = mapped_column(default=Status.QUEUED)
    stage: Mapped[Stage | None]
    progress: Mapped[float] = mapped_column(default=0.0)
    created_at: Mapped[datetime] = mapped_column(default=now)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]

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
    calibration: Mapped[Upload | None] = relationship(
        foreign_keys=calibration_id, lazy="joined", viewonly=True
    )
    evaluation: Mapped[Upload | None] = relationship(
        foreign_keys=evaluation_id, lazy="joined", viewonly=True
    )
    artifacts: Mapped[list["Artifact"]] = relationship(
        lazy="selectin", order_by="Artifact.position", viewonly=True
    )


class _PartOfJob(Base):
    __abstract__ = True

    job_id: Mapped[str] = mapped_column(
        ForeignKey(Job.id, ondelete="CASCADE"), primary_key=True, sort_order=-1
    )


class Tag(_PartOfJob):
    __tablename__ = "tags"

    tag: Mapped[str] = mapped_column(primary_key=True, index=True)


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


class Artifact(_PartOfJob):
    """A file that a job delivered: the blob `sha256`, unless it is the bundle."""

    __tablename__ = "artifacts"

    name: Mapped[str] = mapped_column(primary_key=True)
    position: Mapped[int]
    sha256: Mapped[str] = mapped_column(index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    crc32: Mapped[int] = mapped_column(BigInteger)
    # Set on the bundle alone: the version of the layout that rebuilds it from the others.
    bundle_format: Mapped[int | None]


class _Figures(_PartOfJob):
    """What was measured of one model."""

    __abstract__ = True

    p50_ms: Mapped[float | None]
    p95_ms: Mapped[float | None]
    delta_ms: Mapped[float | None]
    speedup: Mapped[float | None]
    speedup_low: Mapped[float | None]
    speedup_high: Mapped[float | None]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    size_ratio: Mapped[float]
    peak_memory_mb: Mapped[float | None]
    samples: Mapped[int]
    sqnr_db: Mapped[float | None]
    agreement: Mapped[float | None]
    top1: Mapped[float | None]
    top1_drop: Mapped[float | None]
    cosine: Mapped[float | None]
    mask_iou: Mapped[float | None]
    box_f1: Mapped[float | None]


class Candidate(_Figures):
    """A model that a job built and measured. Position 0 is the original."""

    __tablename__ = "candidates"

    position: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    precision: Mapped[str]
    native: Mapped[bool]
    quantized_layers: Mapped[int]
    within_budget: Mapped[bool]
    delivered_as: Mapped[str | None]


class Result(_Figures):
    """A delivered model, as the job's summary describes it."""

    __tablename__ = "results"

    artifact: Mapped[str] = mapped_column(primary_key=True)
    candidate: Mapped[str]
    outcome: Mapped[str]
    baseline_ms: Mapped[float | None]
    baseline_p95_ms: Mapped[float | None]
    speedup_over_unoptimized: Mapped[float | None]
    noisy: Mapped[bool]
    verified_on: Mapped[str]
    cpu: Mapped[str]
    threads: Mapped[int]
