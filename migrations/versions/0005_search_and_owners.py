"""Folded names to search in, the key that sent a file, and the libraries that a worker has."""

import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_NAMES_OF_JOBS = """
SELECT jobs.id, jobs.name, jobs.version, jobs.options, b.name, a.name, c.name, e.name
FROM jobs JOIN uploads a ON a.id = model_id LEFT JOIN uploads b ON b.id = candidate_id
LEFT JOIN uploads c ON c.id = calibration_id LEFT JOIN uploads e ON e.id = evaluation_id
"""


def upgrade() -> None:
    for table, column in (
        ("uploads", "folded_name"),
        ("jobs", "folded_name"),
        ("jobs", "keywords"),
    ):
        op.add_column(table, sa.Column(column, sa.Text(), nullable=False, server_default=""))
    op.add_column("workers", sa.Column("platforms", sa.JSON(), nullable=False, server_default="[]"))
    # In SQL, since Alembic would copy SQLite's table.
    reference = "CONSTRAINT fk_uploads_key_id REFERENCES keys (id)"
    op.execute(f"ALTER TABLE uploads ADD COLUMN key_id TEXT {reference}")
    _fold_names()


def _fold_names() -> None:
    database = op.get_bind()
    files = [
        {"id": upload_id, "name": _folded(name)}
        for upload_id, name in database.execute(sa.text("SELECT id, name FROM uploads"))
    ]
    jobs = []
    for row in database.execute(sa.text(_NAMES_OF_JOBS).columns(options=sa.JSON)):
        job_id, name, version, options, candidate, *others = row
        words = (name, version, candidate and f"{candidate} against", *others)
        keywords = _folded(*words, *options.get("tags", []))
        jobs.append({"id": job_id, "name": _folded(name), "keywords": keywords})
    for rows, statement in (
        (files, "UPDATE uploads SET folded_name = :name WHERE id = :id"),
        (jobs, "UPDATE jobs SET folded_name = :name, keywords = :keywords WHERE id = :id"),
    ):
        if rows:
            database.execute(sa.text(statement), rows)


def _folded(*texts: str | None) -> str:
    return unicodedata.normalize("NFKC", " ".join(filter(None, texts))).casefold()
