"""Why the store refuses or fails. Each message names the cause and the fix."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager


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
    pass


@contextmanager
def noticing_full_disk() -> Iterator[None]:
    """Goes by the text, since obstore's errors carry no errno."""
    try:
        yield
    except Exception as error:
        if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            raise DiskFullError("The server's disk is full. Free some, and try again.") from error
        raise
