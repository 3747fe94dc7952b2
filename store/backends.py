"""Opens the database, the blobs and the queue that the settings name."""

import fcntl
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import structlog
from sqlalchemy import URL, select

from fusewright.store.blobs import Blobs
from fusewright.store.database import Database, insert_into
from fusewright.store.disk import check_room
from fusewright.store.errors import AccessDeniedError, SetupError, UnavailableError
from fusewright.store.logs import cause_of
from fusewright.store.queue import Queue
from fusewright.store.settings import Settings
from fusewright.store.tables import Marker

_MARKER_PLACE = "blobs"

log = structlog.get_logger()


@dataclass(frozen=True)
class Backends:
    settings: Settings
    database: Database
    blobs: Blobs
    queue: Queue

    def check_blobs(self) -> None:
        """Raises StoreError unless the blob store answers, and is this database's."""
        _check_marker(self.database, self.blobs)

    def check_room(self) -> None:
        """Raises DiskFullError."""
        if self.database.reserve:
            self.database.reserve.check()
        check_room(self.settings.data_dir)
        self.blobs.check_room()

    def close(self) -> None:
        self.queue.celery.close()
        self.database.engine.dispose()


def open_backends(settings: Settings) -> Backends:
    """Create or upgrade whatever needs it. Any number of processes may do so at once."""
    folder, database = settings.data_dir, open_database(settings)
    with _closed_on_failure(database), _alone_in(settings):
        with _opening("the blob store", "FUSEWRIGHT_BLOB_URL"):
            blobs = Blobs(settings.blob_url or str(folder / "blobs"))
            _check_unless_down(database, blobs)
        with _opening("the broker", "FUSEWRIGHT_BROKER_URL"):
            queue = Queue(settings.broker_url or f"sqla+{_sqlite(folder / 'broker.db')}")
            queue.prepare()
        if database.reserve:
            database.reserve.refill()
    return Backends(settings, database, blobs, queue)


def open_database(settings: Settings) -> Database:
    with _alone_in(settings), _opening("the database", "FUSEWRIGHT_DATABASE_URL"):
        database = Database(settings.database_url or _sqlite(settings.data_dir / "fusewright.db"))
        with _closed_on_failure(database):
            database.migrate()
    return database


@contextmanager
def _closed_on_failure(database: Database) -> Iterator[None]:
    try:
        yield
    except BaseException:
        database.engine.dispose()
        raise


@contextmanager
def _alone_in(settings: Settings) -> Iterator[None]:
    folder = settings.data_dir
    with _opening(f"the data folder {folder}", "--data-dir"):
        # Models are often confidential.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings.scratch_dir.mkdir(exist_ok=True)
        lock = (folder / "start.lock").open("w")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _check_unless_down(database: Database, blobs: Blobs) -> None:
    """A store that is down is no reason not to start. Workers check again before each job."""
    try:
        _check_marker(database, blobs)
        blobs.check_missing_keys()
    except AccessDeniedError as error:
        raise SetupError(
            f"{error} Check FUSEWRIGHT_BLOB_URL and the AWS_* variables. The credentials need "
            "s3:GetObject, s3:PutObject and s3:DeleteObject, and s3:ListBucket on the bucket."
        ) from None
    except UnavailableError as error:
        log.warning("The blob store is unavailable", error=cause_of(error))


def _check_marker(database: Database, blobs: Blobs) -> None:
    """Ties the first blob store that a database meets to it, by an empty file whose name it knows.

    Otherwise one worker with a wrong URL would fail every queued job as having lost its files.
    """
    known = select(Marker.name).where(Marker.place == _MARKER_PLACE)
    with database.transaction() as session:
        name = session.scalar(known)
    if name is None:
        proposal = f"database-{uuid.uuid4().hex}"
        blobs.put_marker(proposal)
        with database.transaction() as session:
            row = insert_into(session, Marker).values(place=_MARKER_PLACE, name=proposal)
            session.execute(row.on_conflict_do_nothing())
            name = session.scalars(known).one()
    if not blobs.has_marker(name):
        raise SetupError(
            "The blob store is not the one that this database's files are in. Give every process "
            "the same FUSEWRIGHT_BLOB_URL. If you mean to go on with this one, put an empty file "
            f"called {name} at its top."
        )


def _sqlite(path: Path) -> str:
    return URL.create("sqlite", database=str(path)).render_as_string()


@contextmanager
def _opening(what: str, setting: str) -> Iterator[None]:
    try:
        yield
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(f"Cannot open {what}: {cause_of(error)}. Check {setting}.") from error
