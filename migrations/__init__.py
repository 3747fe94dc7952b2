"""Alembic migrations, applied by `Database.migrate` when a process starts."""
