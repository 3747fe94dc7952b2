"""Jobs, with their uploads, events, artifacts and measurements."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.schema import SchemaItem

revision = "0001"
down_revision = None

_TIME = sa.DateTime(timezone=True)
_ENUM = sa.String(32)


def upgrade() -> None:
    _create_uploads()
    _create_jobs()
    _create_events()
    _create_measurements()
    _create_part_of_job("tags", "tag", *_required(sa.Text(), "tag"))
    _index("tags", "tag")
    _create_part_of_job(
        "artifacts",
        "name",
        *_required(sa.Text(), "name", "sha256"),
        *_required(sa.Integer(), "position"),
        *_required(sa.BigInteger(), "size", "crc32"),
        *_optional(sa.Integer(), "bundle_format"),
    )
    _index("artifacts", "sha256")


def _create_uploads() -> None:
    op.create_table(
        "uploads",
        *_required(sa.Text(), "id", "name", "sha256"),
        *_required(_ENUM, "kind"),
        *_required(sa.BigInteger(), "size"),
        *_required(_TIME, "created_at"),
        sa.PrimaryKeyConstraint("id", name="pk_uploads"),
    )
    _index("uploads", "kind", "created_at", "id")
    _index("uploads", "sha256")


def _create_jobs() -> None:
    uploads = ("model_id", "calibration_id", "evaluation_id")
    op.create_table(
        "jobs",
        *_required(sa.Text(), "id", "model_id"),
        *_optional(sa.Text(), "calibration_id", "evaluation_id", "plan_sha256", "plan_name"),
        *_optional(sa.Text(), "idempotency_key", "retry_of", "name", "version"),
        *_required(sa.JSON(), "options"),
        *_required(_ENUM, "status"),
        *_optional(_ENUM, "stage", "error_code"),
        *_required(sa.Double(), "progress"),
        *_required(_TIME, "created_at"),
        *_optional(_TIME, "started_at", "finished_at", "lease_expires_at", "woken_at"),
        *_required(sa.Integer(), "attempts", "fence"),
        *_optional(sa.Text(), "worker", "error_message", "verdict"),
        *_optional(sa.JSON(), "summary", "gate"),
        *_optional(sa.Boolean(), "gate_passed"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
        *(sa.ForeignKeyConstraint([c], ["uploads.id"], name=f"fk_jobs_{c}") for c in uploads),
    )
    _index("jobs", "created_at", "id")
    _index("jobs", "status", "created_at", "id")
    _index("jobs", "name", "created_at", "id")
    for column in uploads:
        _index("jobs", column)


def _create_events() -> None:
    op.create_table(
        "events",
        *_required(sa.BigInteger().with_variant(sa.Integer(), "sqlite"), "id"),
        *_job_reference("events"),
        *_required(_TIME, "time"),
        *_required(_ENUM, "status"),
        *_optional(_ENUM, "stage"),
        *_required(sa.Double(), "progress"),
        *_optional(sa.Text(), "message"),
        sa.PrimaryKeyConstraint("id", name="pk_events"),
    )
    _index("events", "job_id", "id")


def _create_measurements() -> None:
    _create_part_of_job(
        "candidates",
        "position",
        *_required(sa.Integer(), "position", "quantized_layers"),
        *_required(sa.Text(), "name", "precision"),
        *_required(sa.Boolean(), "native", "within_budget"),
        *_optional(sa.Text(), "delivered_as"),
        *_figures(),
    )
    _create_part_of_job(
        "results",
        "artifact",
        *_required(sa.Text(), "artifact", "candidate", "outcome", "verified_on", "cpu"),
        *_required(sa.Integer(), "threads"),
        *_required(sa.Boolean(), "noisy"),
        *_optional(sa.Double(), "baseline_ms", "baseline_p95_ms", "speedup_over_unoptimized"),
        *_figures(),
    )


def _figures() -> list[SchemaItem]:
    return [
        *_optional(sa.Double(), "p50_ms", "p95_ms", "delta_ms"),
        *_optional(sa.Double(), "speedup", "speedup_low", "speedup_high"),
        *_required(sa.BigInteger(), "size_bytes"),
        *_required(sa.Double(), "size_ratio"),
        *_optional(sa.Double(), "peak_memory_mb"),
        *_required(sa.Integer(), "samples"),
        *_optional(sa.Double(), "sqnr_db", "agreement", "top1", "top1_drop"),
        *_optional(sa.Double(), "cosine", "mask_iou", "box_f1"),
    ]


def _create_part_of_job(table: str, key: str, *columns: SchemaItem) -> None:
    primary_key = sa.PrimaryKeyConstraint("job_id", key, name=f"pk_{table}")
    op.create_table(table, *_job_reference(table), *columns, primary_key)


def _job_reference(table: str) -> list[SchemaItem]:
    name = f"fk_{table}_job_id"
    return [
        *_required(sa.Text(), "job_id"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=name, ondelete="CASCADE"),
    ]


def _required(kind: sa.types.TypeEngine[Any], *names: str) -> list[SchemaItem]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: sa.types.TypeEngine[Any], *names: str) -> list[SchemaItem]:
    return [sa.Column(name, kind) for name in names]


def _index(table: str, *columns: str) -> None:
    op.create_index("_".join(["ix", table, *columns]), table, list(columns))
