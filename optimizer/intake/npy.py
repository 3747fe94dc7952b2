"""Reads .npy data a slice at a time, from a file or from inside a zip, and never unpickles."""

import math
import tokenize
import warnings
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.uploads import UserFile

_BLOCK_BYTES = 4 * limits.MIB


class StoredArray:
    """An array on disk, of which one block is in memory at a time. Slices go best in order."""

    def __init__(self, stream: IO[bytes], size: int, file: UserFile) -> None:
        self._stream = stream
        self._file = file
        self.shape, self._is_fortran, self.dtype = _read_header(stream, file)
        self._start = stream.tell()
        expected = self._start + math.prod(self.shape) * self.dtype.itemsize
        if size != expected:
            raise file.damaged(
                f"expected {expected:,} bytes for {list(self.shape)}, found {size:,}"
            )
        self._block: tuple[int, int, int, NDArray[Any]] | None = None

    def __array__(self, dtype: None = None, copy: bool | None = None) -> NDArray[Any]:
        count = math.prod(self.shape)
        limits.SAMPLE_SIZE.check(count * self.dtype.itemsize, str(self._file))
        return self._read(0, count).reshape(self.shape, order="F" if self._is_fortran else "C")

    def take(self, entries: range, axis: int) -> NDArray[Any]:
        start, stop = entries.start, entries.stop
        cached_axis, first, last, block = self._block or (-1, 0, 0, np.empty(0))
        if cached_axis != axis or not first <= start < stop <= last:
            piece_bytes = math.prod(self.shape) // self.shape[axis] * (stop - start)
            piece_bytes *= self.dtype.itemsize
            limits.SAMPLE_SIZE.check(piece_bytes, str(self._file))
            pieces = max(1, _BLOCK_BYTES // max(1, piece_bytes))
            first, last = start, min(self.shape[axis], start + pieces * (stop - start))
            block = self._read_block(axis, first, last)
            self._block = (axis, first, last, block)
        return block.take(range(start - first, stop - first), axis)

    def verify(self) -> None:
        """Read what is left, since a zip member's checksum is compared only at its end."""
        with self._file.reading():
            while self._stream.read(_BLOCK_BYTES):
                pass

    def _read_block(self, axis: int, start: int, stop: int) -> NDArray[Any]:
        shape = self.shape[::-1] if self._is_fortran else self.shape
        axis = len(shape) - 1 - axis if self._is_fortran else axis
        outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        block = np.empty((outer, stop - start, inner), self.dtype)
        rows_a_read = _BLOCK_BYTES // max(1, length * inner * self.dtype.itemsize)
        for row in range(0, outer, rows_a_read or 1):
            if rows_a_read:
                rows = min(rows_a_read, outer - row)
                data = self._read(row * length * inner, rows * length * inner)
                block[row : row + rows] = data.reshape(rows, length, inner)[:, start:stop]
            else:
                data = self._read((row * length + start) * inner, (stop - start) * inner)
                block[row] = data.reshape(stop - start, inner)
        result = block.reshape(*shape[:axis], stop - start, *shape[axis + 1 :])
        return np.ascontiguousarray(result.T) if self._is_fortran else result

    def _read(self, first: int, count: int) -> NDArray[Any]:
        with self._file.reading():
            self._stream.seek(self._start + first * self.dtype.itemsize)
            return np.frombuffer(self._stream.read(count * self.dtype.itemsize), self.dtype, count)


def _read_header(stream: IO[bytes], file: UserFile) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    layout = np.lib.format
    with file.reading(), warnings.catch_warnings(action="ignore"):
        major, _ = layout.read_magic(stream)
        if major > 1:
            # NumPy would read a header of any declared length before it checks that length.
            limits.ARCHIVE_INDEX.check(int.from_bytes(stream.read(4), "little"), str(file))
            stream.seek(layout.MAGIC_LEN)
        read = layout.read_array_header_1_0 if major == 1 else layout.read_array_header_2_0
        try:
            shape, is_fortran, dtype = read(stream)
        except (SyntaxError, TypeError, LookupError, tokenize.TokenError):
            raise ValueError("the array's header cannot be parsed") from None
    if dtype.hasobject:
        raise file.refusal(
            "holds pickled Python objects, which are never loaded, since they can run code. "
            "Save plain arrays (`array.astype('float32')` or `.astype(str)`); "
            "for samples of differing sizes, send an archive with one file for each."
        )
    if dtype.kind not in "biufcSU" or not dtype.itemsize:
        raise file.refusal(f"holds {dtype} values. Save plain arrays of numbers or strings.")
    if min(shape, default=0) < 0 or max(shape, default=0) >= 2**40 or len(shape) > 30:
        raise file.damaged(f"its shape is {list(shape)}")
    return shape, is_fortran, dtype
