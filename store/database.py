"""Connections to the database, its migrations, and what differs between its two kinds."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Engine, create_engine, event, exc, func, make_url, select, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session, sessionmaker

from fusewright.store.disk import Reserve
from fusewright.store.errors import SetupError, UnavailableError, noticing_full_disk
from fusewright.store.tables import Base, now

SQLITE_OPTIONS = {"connect_args": {"timeout": 30}}
_MIGRATION_LOCK = int.from_bytes(b"fusewrit")
# A server that vanishes from the network is noticed in seconds, not hours. The URL overrides them.
_POSTGRESQL_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
}
# A process that is frozen in mid-transaction must not keep its rows locked.
_IDLE_TRANSACTION_S = 15


class Database:
    def __init__(self, url: str | URL) -> None:
        self.engine = _engine_for(make_url(url))
        self._sessions = sessionmaker(self.engine, expire_on_commit=False)
        file = self.engine.url.database if self.engine.name == "sqlite" else None
        self.reserve = Reserve(Path(file).parent) if file else None

    def __str__(self) -> str:
        """Where it is, without any password."""
        url = self.engine.url
        host = "" if self.engine.name == "sqlite" else f"PostgreSQL at {url.host or 'localhost'}, "
        return f"{host}{url.database}"

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """Commits when the block ends, and rolls back if it raises."""
        try:
            with noticing_full_disk(), self._sessions.begin() as session:
                yield session
        except (exc.DBAPIError, exc.TimeoutError) as error:
            is_passing = isinstance(error, exc.OperationalError | exc.TimeoutError)
            if is_passing or getattr(error, "connection_invalidated", False):
                raise UnavailableError("The database is unavailable. Try again shortly.") from error
            raise

    def check(self) -> None:
        with self.transaction() as session:
            session.execute(select(1))

    def migrate(self, revision: str = "head") -> None:
        """Bring the schema up to date in one transaction, which other processes wait for."""
        if self.reserve:
            # A service that cannot start cannot be asked to make room.
            self.reserve.draw_if_full()
        config = Config()
        config.set_main_option("script_location", "fusewright:migrations")
        with self.engine.begin() as connection:
            if self.engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, revision)
            except CommandError as error:
                raise SetupError(
                    f"The database was written by a newer release ({error}). Upgrade Fusewright."
                ) from error


def insert_into(session: Session, table: type[Base]) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that knows ON CONFLICT."""
    return sqlite.insert(table) if _is_sqlite(session) else postgresql.insert(table)


def clock(session: Session, plus_s: float = 0) -> datetime:
    """The database's time. Whatever expires goes by it, since the hosts' clocks may disagree."""
    time = now() if _is_sqlite(session) else session.scalars(select(func.clock_timestamp())).one()
    return time + timedelta(seconds=plus_s)


def allow_a_long_pause(session: Session) -> None:
    """For a transaction that must keep its locks while it waits for something else."""
    if not _is_sqlite(session):
        session.execute(text("SET LOCAL idle_in_transaction_session_timeout = '1h'"))


def _is_sqlite(session: Session) -> bool:
    return session.get_bind().dialect.name == "sqlite"


def _engine_for(url: URL) -> Engine:
    if url.get_backend_name() == "sqlite":
        engine = create_engine(url, hide_parameters=True, **SQLITE_OPTIONS)
        event.listen(engine, "connect", _configure_sqlite)
        return engine
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise ValueError("its URL must start with postgresql:// or sqlite://")
    url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_DEFAULTS, **url.query})
    engine = create_engine(url, hide_parameters=True, pool_pre_ping=True)
    event.listen(engine, "connect", _configure_postgresql)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    # A job that got its 202 must survive a power cut.
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA foreign_keys=ON")


def _configure_postgresql(connection: Any, _record: object) -> None:
    connection.execute(f"SET idle_in_transaction_session_timeout = '{_IDLE_TRANSACTION_S}s'")
    connection.execute(f"SET lock_timeout = '{2 * _IDLE_TRANSACTION_S}s'")
    connection.commit()
