"""Keys, workers, webhooks, comparisons, targets, and the custody of blobs."""

import sqlalchemy as sa
from alembic import op

from fusewright.migrations.shorthand import (
    ENUM,
    TIME,
    create_part_of_job,
    index,
    optional,
    required,
)

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _create_access()
    _create_operations()
    _extend_jobs()
    _date_tags()
    op.add_column("uploads", sa.Column("resent_at", TIME))
    create_part_of_job(
        "webhooks",
        *required(sa.Text(), "url"),
        *required(ENUM, "status"),
        *required(sa.Integer(), "attempts"),
        *required(TIME, "due_at"),
        *optional(sa.Text(), "last_error"),
    )
    index("webhooks", "status", "due_at")


def _create_access() -> None:
    op.create_table(
        "keys",
        *required(sa.Text(), "id", "name", "sha256"),
        *required(ENUM, "role"),
        *required(TIME, "created_at"),
        *optional(TIME, "last_used_at", "revoked_at"),
        sa.PrimaryKeyConstraint("id", name="pk_keys"),
        sa.UniqueConstraint("sha256", name="uq_keys_sha256"),
    )
    op.create_table(
        "logins",
        *required(sa.Text(), "sha256", "key_id"),
        *required(TIME, "expires_at"),
        sa.PrimaryKeyConstraint("sha256", name="pk_logins"),
        sa.ForeignKeyConstraint(["key_id"], ["keys.id"], name="fk_logins_key_id"),
    )


def _create_operations() -> None:
    op.create_table(
        "workers",
        *required(sa.Text(), "id", "cpu", "version"),
        *required(sa.Integer(), "cores", "job_memory_mb"),
        *required(sa.JSON(), "targets"),
        *required(TIME, "started_at", "heartbeat_at", "online_until"),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "tallies",
        *required(sa.Text(), "name", "label"),
        *required(sa.Double(), "value"),
        sa.PrimaryKeyConstraint("name", "label", name="pk_tallies"),
    )
    op.create_table(
        "blobs",
        *required(sa.Text(), "sha256"),
        *optional(TIME, "review_at"),
        sa.PrimaryKeyConstraint("sha256", name="pk_blobs"),
    )
    index("blobs", "review_at")
    op.execute(
        "INSERT INTO blobs (sha256) SELECT sha256 FROM uploads"
        " UNION SELECT sha256 FROM artifacts WHERE bundle_format IS NULL"
        " UNION SELECT plan_sha256 FROM jobs WHERE plan_sha256 IS NOT NULL"
    )


def _extend_jobs() -> None:
    # In SQL, since Alembic would copy SQLite's table, and the copy's drop would cascade.
    for column, table in (("key_id", "keys"), ("candidate_id", "uploads")):
        reference = f"CONSTRAINT fk_jobs_{column} REFERENCES {table} (id)"
        op.execute(f"ALTER TABLE jobs ADD COLUMN {column} TEXT {reference}")
    op.add_column("jobs", sa.Column("baseline_id", sa.Text()))
    op.add_column("jobs", sa.Column("target", sa.Text(), nullable=False, server_default="cpu"))
    op.add_column(
        "jobs", sa.Column("real_hardware", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.drop_index("ix_jobs_model_id")
    for column in ("model_id", "version"):
        index("jobs", column, "created_at", "id")
    for column in ("baseline_id", "candidate_id", "finished_at", "plan_sha256"):
        index("jobs", column)


def _date_tags() -> None:
    op.execute("CREATE TABLE undated_tags AS SELECT job_id, tag FROM tags")
    op.drop_table("tags")
    create_part_of_job(
        "tags", *required(sa.Text(), "tag"), *required(TIME, "created_at"), key="tag"
    )
    op.execute(
        "INSERT INTO tags (job_id, tag, created_at)"
        " SELECT job_id, tag, created_at FROM undated_tags JOIN jobs ON jobs.id = job_id"
    )
    op.drop_table("undated_tags")
    index("tags", "tag", "created_at", "job_id")
