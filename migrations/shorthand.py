"""How revisions spell columns. Released ones depend on it, so nothing here may change meaning."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.schema import SchemaItem

TIME = sa.DateTime(timezone=True)
ENUM = sa.String(32)


def create_part_of_job(table: str, *columns: SchemaItem, key: str | None = None) -> None:
    """Without a `key`, a job has one row at most."""
    primary_key = sa.PrimaryKeyConstraint("job_id", *([key] if key else []), name=f"pk_{table}")
    op.create_table(table, *job_reference(table), *columns, primary_key)


def job_reference(table: str) -> list[SchemaItem]:
    name = f"fk_{table}_job_id"
    return [
        *required(sa.Text(), "job_id"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=name, ondelete="CASCADE"),
    ]


def required(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def optional(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def index(table: str, *columns: str) -> None:
    op.create_index("_".join(["ix", table, *columns]), table, list(columns))
