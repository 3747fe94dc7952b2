"""The metrics of rankers, language models, speech and sound."""

import sqlalchemy as sa
from alembic import op

from fusewright.migrations.shorthand import optional

revision = "0004"
down_revision = "0003"

_METRICS = (
    *("rank_correlation", "kl", "perplexity", "perplexity_of_original"),
    *("wer", "true_wer", "true_wer_of_original", "spectral_db", "same_length"),
)


def upgrade() -> None:
    for table in ("candidates", "results"):
        for column in optional(sa.Double(), *_METRICS):
            op.add_column(table, column)
