"""The marker that ties a blob store to its database, and workers that are missed for a while."""

import sqlalchemy as sa
from alembic import op

from fusewright.migrations.shorthand import TIME, required

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "markers",
        *required(sa.Text(), "place", "name"),
        sa.PrimaryKeyConstraint("place", name="pk_markers"),
    )
    op.add_column("workers", sa.Column("awaited_until", TIME))
    op.add_column("workers", sa.Column("stopped_at", TIME))
