"""The records. A change here needs a migration in migrations/versions."""

from datetime import UTC, datetime
from enum import StrEnum
from pathlib import PurePath
from typing import Any, ClassVar, get_args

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
    false,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.options import Target
from fusewright.optimizer.process.progress import Stage

# The target that every machine can run, and that stands in for those that none can.
ANY_CPU = "cpu"
TARGETS: tuple[str, ...] = get_args(Target)
# A release of ONNX Runtime is routed as a target of its own: this, and then its version.
RELEASE_TARGET = "onnxruntime-"
_MODEL_SUFFIXES = ("", ".onnx", ".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz")


def now() -> datetime:
    return datetime.now(UTC)


class _UtcDateTime(TypeDecorator[datetime]):
    """SQLite forgets time zones, so every time is stored in UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))

    process_result_value = process_bind_param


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
        list[str]: JSON,
        # A plain text column, so that a new value needs no migration.
        StrEnum: Enum(
            StrEnum, native_enum=False, length=32, values_callable=lambda e: list(map(str, e))
        ),
    }


class Role(StrEnum):
    """Each may do all that those before it may."""

    READ = "read"
    SUBMIT = "submit"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)


class Key(Base):
    """Revoked, never deleted: once a key has existed, the service always asks for one.

    Its secret, like a login's, is stored as its SHA-256 alone.
    """

    __tablename__ = "keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    role: Mapped[Role]
    sha256: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    last_used_at: Mapped[datetime | None]
    revoked_at: Mapped[datetime | None]


class Login(Base):
    """A browser's cookie, which stands for a key."""

    __tablename__ = "logins"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    key_id: Mapped[str] = mapped_column(ForeignKey(Key.id))
    expires_at: Mapped[datetime]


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

    def doubt_about(self, file_name: str) -> str | None:
        """By the name alone, since only a job opens a file."""
        suffix = PurePath(file_name).suffix.lower()
        if self == UploadKind.DATASET and suffix == ".onnx":
            return "Its name is a model's. Samples are expected here."
        if self == UploadKind.MODEL and suffix not in _MODEL_SUFFIXES:
            return (
                "Its name is not that of a model. A job needs an .onnx file, "
                "or a zip or tar archive of the folder that your exporter wrote."
            )
        return None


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
    folded_name: Mapped[str] = mapped_column(server_default="")
    # The one key that has sent it. Null once several have, and where no key was asked for.
    key_id: Mapped[str | None] = mapped_column(ForeignKey(Key.id))
    sha256: Mapped[str] = mapped_column(index=True)
    size: Mapped[int] = mapped_column(BigInteger)
    created_at: Mapped[datetime]
    # When the same file last came again, which retention counts from.
    resent_at: Mapped[datetime | None]

    @property
    def warning(self) -> str | None:
        return self.kind.doubt_about(self.name)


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
    # To search in: the name, and all that a list shows of the job. See store/searching.py.
    folded_name: Mapped[str] = mapped_column(server_default="")
    keywords: Mapped[str] = mapped_column(server_default="")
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


NAMED_BY = [getattr(Job, f"{role}_id") for role in UPLOAD_ROLES]
"""The columns in which a job names its files."""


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

    @property
    def place(self) -> str:
        return self.status if self.status.is_final or self.stage is None else self.stage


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


class _Figures(PartOfJob):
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
    rank_correlation: Mapped[float | None]
    kl: Mapped[float | None]
    perplexity: Mapped[float | None]
    perplexity_of_original: Mapped[float | None]
    wer: Mapped[float | None]
    true_wer: Mapped[float | None]
    true_wer_of_original: Mapped[float | None]
    spectral_db: Mapped[float | None]
    same_length: Mapped[float | None]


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


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    cpu: Mapped[str]
    cores: Mapped[int]
    job_memory_mb: Mapped[int]
    targets: Mapped[list[str]]
    platforms: Mapped[list[str]] = mapped_column(server_default="[]")
    version: Mapped[str]
    started_at: Mapped[datetime]
    heartbeat_at: Mapped[datetime]
    # Without another heartbeat, it counts as offline from then on.
    online_until: Mapped[datetime]
    # Until then, jobs for its targets wait for it to come back rather than take a stand-in.
    awaited_until: Mapped[datetime | None]
    stopped_at: Mapped[datetime | None]


class Marker(Base):
    """The file that ties a blob store to this database. See `Backends.check_blobs`."""

    __tablename__ = "markers"

    place: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]


class Blob(Base):
    """A file in the blob store. See store/blob_gc.py."""

    __tablename__ = "blobs"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    review_at: Mapped[datetime | None] = mapped_column(index=True)


class Counter(Base):
    """A number that only grows, even when the jobs that it counts are deleted."""

    __tablename__ = "tallies"

    name: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float]
