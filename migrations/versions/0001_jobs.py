"""Jobs, with their uploads, events, artifacts and measurements."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.schema import SchemaItem

from fusewright.migrations.shorthand import (
    ENUM,
    TIME,
    create_part_of_job,
    index,
    job_reference,
    optional,
    required,
)

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_uploads()
    _create_jobs()
    _create_events()
    _create_measurements()
    create_part_of_job("tags", *required(sa.Text(), "tag"), key="tag")
    index("tags", "tag")
    create_part_of_job(
        "artifacts",
        *required(sa.Text(), "name", "sha256"),
        *required(sa.Integer(), "position"),
        *required(sa.BigInteger(), "size", "crc32"),
        *optional(sa.Integer(), "bundle_format"),
        key="name",
    )
    index("artifacts", "sha256")


def _create_uploads() -> None:
    op.create_table(
        "uploads",
        *required(sa.Text(), "id", "name", "sha256"),
        *required(ENUM, "kind"),
        *required(sa.BigInteger(), "size"),
        *required(TIME, "created_at"),
        sa.PrimaryKeyConstraint("id", name="pk_uploads"),
    )
    index("uploads", "kind", "created_at", "id")
    index("uploads", "sha256")


def _create_jobs() -> None:
    uploads = ("model_id", "calibration_id", "evaluation_id")
    op.create_table(
        "jobs",
        *required(sa.Text(), "id", "model_id"),
        *optional(sa.Text(), "calibration_id", "evaluation_id", "plan_sha256", "plan_name"),
        *optional(sa.Text(), "idempotency_key", "retry_of", "name", "version"),
        *required(sa.JSON(), "options"),
        *required(ENUM, "status"),
        *optional(ENUM, "stage", "error_code"),
        *required(sa.Double(), "progress"),
        *required(TIME, "created_at"),
        *optional(TIME, "started_at", "finished_at", "lease_expires_at", "woken_at"),
        *required(sa.Integer(), "attempts", "fence"),
        *optional(sa.Text(), "worker", "error_message", "verdict"),
        *optional(sa.JSON(), "summary", "gate"),
        *optional(sa.Boolean(), "gate_passed"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
        *(sa.ForeignKeyConstraint([c], ["uploads.id"], name=f"fk_jobs_{c}") for c in uploads),
    )
    index("jobs", "created_at", "id")
    index("jobs", "status", "created_at", "id")
    index("jobs", "name", "created_at", "id")
    for column in uploads:
        index("jobs", column)


def _create_events() -> None:
    op.create_table(
        "events",
        *required(sa.BigInteger().with_variant(sa.Integer(), "sqlite"), "id"),
        *job_reference("events"),
        *required(TIME, "time"),
        *required(ENUM, "status"),
        *optional(ENUM, "stage"),
        *required(sa.Double(), "progress"),
        *optional(sa.Text(), "message"),
        sa.PrimaryKeyConstraint("id", name="pk_events"),
    )
    index("events", "job_id", "id")


def _create_measurements() -> None:
    create_part_of_job(
        "candidates",
        *required(sa.Integer(), "position", "quantized_layers"),
        *required(sa.Text(), "name", "precision"),
        *required(sa.Boolean(), "native", "within_budget"),
        *optional(sa.Text(), "delivered_as"),
        *_figures(),
        key="position",
    )
    create_part_of_job(
        "results",
        *required(sa.Text(), "artifact", "candidate", "outcome", "verified_on", "cpu"),
        *required(sa.Integer(), "threads"),
        *required(sa.Boolean(), "noisy"),
        *optional(sa.Double(), "baseline_ms", "baseline_p95_ms", "speedup_over_unoptimized"),
        *_figures(),
        key="artifact",
    )


def _figures() -> list[SchemaItem]:
    return [
        *optional(sa.Double(), "p50_ms", "p95_ms", "delta_ms"),
        *optional(sa.Double(), "speedup", "speedup_low", "speedup_high"),
        *required(sa.BigInteger(), "size_bytes"),
        *required(sa.Double(), "size_ratio"),
        *optional(sa.Double(), "peak_memory_mb"),
        *required(sa.Integer(), "samples"),
        *optional(sa.Double(), "sqnr_db", "agreement", "top1", "top1_drop"),
        *optional(sa.Double(), "cosine", "mask_iou", "box_f1"),
    ]
