"""Which blobs must stay, and the collection of the rest.

A blob's row says when it is next reviewed: deleted if no record names it, and otherwise left alone
until one that does is deleted. A writer puts the review off before it touches the store, and locks
the row in the transaction that names the blob. The collector holds that lock while it deletes. So
it never takes a blob from under an upload, not even one that found its bytes already there.

A file without a row is never deleted, so a store that meets the wrong database loses nothing.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import structlog
from sqlalchemy import delete, exists, func, literal, or_, select, update
from sqlalchemy.orm import Session

from fusewright.store.backends import Backends
from fusewright.store.blobs import Digest, digest_of_file
from fusewright.store.database import allow_a_long_pause, clock, insert_into
from fusewright.store.errors import CollectedError, DiskFullError, StoreError
from fusewright.store.logs import cause_of
from fusewright.store.tables import Artifact, Blob, Job, Upload

_REVIEWS_AT_ONCE = 500
_RELEASED = "released blobs"

log = structlog.get_logger()


def keep(backends: Backends, file: IO[bytes]) -> Digest:
    """Store a file. The transaction that names it must call `confirm`."""
    digest = digest_of_file(file)
    _put_review_off(backends, digest.sha256)
    backends.blobs.put(file, digest.sha256)
    return digest


def confirm(session: Session, hashes: Iterable[str]) -> None:
    """Hold kept blobs until this transaction ends. Fails if one outlasted its grace."""
    # In order, so that two transactions cannot each wait for the other.
    for sha256 in sorted(set(hashes)):
        lock = update(Blob).where(Blob.sha256 == sha256).values(review_at=Blob.review_at)
        if session.scalar(lock.returning(Blob.sha256)) is None:
            raise CollectedError(
                "Storing the files took so long that one was collected. "
                "Try again, or raise FUSEWRIGHT_BLOB_GRACE_S."
            )


def release(session: Session, hashes: Iterable[str]) -> None:
    """Call after deleting records that named these. A review that a writer put off stays so."""
    due = func.coalesce(Blob.review_at, literal(clock(session), Blob.review_at.type))
    for sha256 in sorted(set(hashes)):
        session.execute(update(Blob).where(Blob.sha256 == sha256).values(review_at=due))
        session.info.setdefault(_RELEASED, []).append(sha256)


@contextmanager
def making_room(backends: Backends) -> Iterator[Session]:
    """A transaction that works on a full disk too, where the blobs that it releases go at once.

    They lose their grace, so an upload of the same bytes that is under way may be refused.
    """
    is_full = _is_full(backends)
    if is_full and backends.database.reserve:
        backends.database.reserve.draw_if_full()
    with backends.database.transaction() as session:
        yield session
        released = session.info.get(_RELEASED, []) if is_full else []
        for sha256 in released:
            due = update(Blob).where(Blob.sha256 == sha256).values(review_at=clock(session))
            session.execute(due)
    # The records are gone whatever follows, and the next round of `collect` takes what is left.
    with suppress(StoreError):
        _review_all(backends, released)


def _is_full(backends: Backends) -> bool:
    try:
        backends.check_room()
    except (DiskFullError, OSError) as error:  # A blob folder that is away stops no deletion.
        return isinstance(error, DiskFullError)
    return False


def collect(backends: Backends) -> int:
    """Review the blobs that are due. Returns how many it deleted."""
    with backends.database.transaction() as session:
        due = select(Blob.sha256).where(Blob.review_at <= clock(session))
        hashes = session.scalars(due.limit(_REVIEWS_AT_ONCE)).all()
    return _review_all(backends, hashes)


def _review_all(backends: Backends, hashes: Iterable[str]) -> int:
    deleted = 0
    for sha256 in hashes:
        # For each, so that a store that goes away ends the round. It would otherwise hang under
        # the lock, or lose the rows of files that it still has.
        backends.check_blobs()
        try:
            deleted += _review(backends, sha256)
        except (StoreError, OSError) as error:
            log.warning("A blob could not be deleted", sha256=sha256, error=cause_of(error))
            _put_review_off(backends, sha256)
    return deleted


def _put_review_off(backends: Backends, sha256: str) -> None:
    with backends.database.transaction() as session:
        later = {"review_at": clock(session, backends.settings.blob_grace_s)}
        row = insert_into(session, Blob).values(sha256=sha256, **later)
        session.execute(row.on_conflict_do_update(index_elements=["sha256"], set_=later))


def _review(backends: Backends, sha256: str) -> bool:
    with backends.database.transaction() as session:
        allow_a_long_pause(session)
        due = select(Blob.sha256).where(Blob.sha256 == sha256, Blob.review_at <= clock(session))
        lock = update(Blob).where(Blob.sha256.in_(due.with_for_update(skip_locked=True)))
        if session.scalar(lock.values(review_at=None).returning(Blob.sha256)) is None:
            return False
        backends.blobs.remove_fragments(sha256)
        # A statement of its own, so that it sees all that committed before the lock was ours.
        columns = (Upload.sha256, Artifact.sha256, Job.plan_sha256)
        if session.scalar(select(or_(*(exists().where(each == sha256) for each in columns)))):
            return False
        session.execute(delete(Blob).where(Blob.sha256 == sha256))
        backends.blobs.delete(sha256)
        return True
