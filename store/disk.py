"""Tells when a disk is full, and keeps room for the deletions that end that.

Deleting a record is a write to the database, so it needs room before it makes any.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from fusewright.store.errors import DiskFullError, noticing_full_disk

# With less, not even a small job's files can be stored.
_ROOM_BYTES = 1 << 20
_RESERVE_BYTES = 8 * _ROOM_BYTES
_LARGEST_SHARE = 1 / 8


def check_room(folder: Path) -> None:
    """Raises DiskFullError. It writes, since the free space that a system tells ignores quotas."""
    with noticing_full_disk(), tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(_ROOM_BYTES))


class Reserve:
    """A file beside SQLite's that only holds space. Any number of processes may share it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = folder / "reserve"

    def check(self) -> None:
        """Raises DiskFullError. What was drawn from the reserve does not count as room."""
        if not self.refill():
            raise DiskFullError
        check_room(self._folder)

    def refill(self) -> bool:
        """Says whether it is whole. It never takes the last of the room."""
        disk, size = shutil.disk_usage(self._folder), self._size()
        missing = min(_RESERVE_BYTES, int(disk.total * _LARGEST_SHARE)) - size
        if missing > 0 and disk.free >= missing + _ROOM_BYTES:
            with suppress(DiskFullError), noticing_full_disk():
                self._file.touch()
                with self._file.open("r+b") as file:
                    file.seek(size)
                    file.write(os.urandom(missing))  # Some file systems store no zeros.
                return True
        return missing <= 0

    def draw_if_full(self) -> None:
        """A part at a time, since whatever else is writing may take what is freed."""
        try:
            check_room(self._folder)
        except DiskFullError:
            if size := self._size():
                os.truncate(self._file, max(0, size - _ROOM_BYTES))

    def _size(self) -> int:
        return self._file.stat().st_size if self._file.exists() else 0
