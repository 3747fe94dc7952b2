"""Connections to the database, and its migrations."""

import sqlite3
from contextlib import AbstractContextManager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, create_engine, event, func, select
from sqlalchemy.orm import Session, sessionmaker

from store.errors import SetupError

SQLITE_OPTIONS = {"connect_args": {"timeout": 30}}
_MIGRATIONS = Path(__file__).parent / "migrations"
_MIGRATION_LOCK = int.from_bytes(b"fusewrit")


class Database:
    def __init__(self, url: str | URL) -> None:
        self._is_sqlite = str(url).startswith("sqlite")
        options = SQLITE_OPTIONS if self._is_sqlite else {"pool_pre_ping": True}
        self.engine = create_engine(url, **options)
        if self._is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
        self._sessions = sessionmaker(self.engine, expire_on_commit=False)

    def transaction(self) -> AbstractContextManager[Session]:
        """Commits when the block ends, and rolls back if it raises."""
        return self._sessions.begin()

    def check(self) -> None:
        with self.transaction() as session:
            session.execute(select(1))

    def migrate(self) -> None:
        """Bring the schema up to date in one transaction, which other processes wait for."""
        config = Config()
        config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        with self.engine.begin() as connection:
            if self._is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise SetupError(
                    f"The database was written by a newer release ({error}). Upgrade Fusewright."
                ) from error


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    # A job that got its 202 must survive a power cut.
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA foreign_keys=ON")
