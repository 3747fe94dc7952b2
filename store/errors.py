"""Why the store refuses or fails. Each message names the cause and the fix."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from fusewright.optimizer.errors import OptimizerError

_FULL_DISK_SIGNS = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT)), "database or disk is full")


class StoreError(Exception):
    pass


class NotFoundError(StoreError):
    pass


class ConflictError(StoreError):
    """The record's state does not allow it."""


class InvalidRequestError(StoreError):
    pass


class DamagedBlobError(StoreError):
    """Stored bytes are missing, or are not the ones that were stored."""


class SetupError(StoreError):
    """A setting is wrong, or what it names cannot be opened."""


class DiskFullError(StoreError):
    def __init__(self) -> None:
        super().__init__("The server's disk is full. Delete jobs or free some, and try again.")


class UnavailableError(StoreError):
    """The database or the blob store does not answer. The same step may work later."""


class AccessDeniedError(UnavailableError):
    """The blob store refuses our credentials, or has no such bucket."""


class CollectedError(StoreError):
    """A blob was collected before the record that names it was written."""


class QueueFullError(StoreError):
    """A key has as many jobs queued as it may."""


@contextmanager
def noticing_full_disk() -> Iterator[None]:
    """Goes by the text, since the errors of obstore and of databases carry no errno."""
    try:
        yield
    except (StoreError, OptimizerError):
        # These may quote a user.
        raise
    except Exception as error:
        # SQLAlchemy's own text quotes the statement.
        text = str(getattr(error, "orig", error))
        if any(sign in text for sign in _FULL_DISK_SIGNS):
            raise DiskFullError from error
        raise
