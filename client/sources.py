"""A local path as the bytes of one upload.

A folder, or a model with its external weights, becomes a tar archive. It is made as it is read, so
it needs no disk, and it holds no times or owners, so the same files always have the same SHA-256.
"""

import hashlib
import mmap
import os
import re
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from fusewright.client.errors import InputError

CHUNK_BYTES = 1 << 20
_NAME_CHARACTERS = 200
# In protobuf: the key "location", and the tag of its value.
_LOCATION = b"\x0a\x08location\x12"
# What precedes it in a TensorProto's `external_data`: that field's tag, and a length.
_EXTERNAL_DATA = re.compile(rb"\x6a[\x80-\xff]?[\x00-\x7f]\Z")


@dataclass(frozen=True)
class _Member:
    path: Path
    size: int


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    """As the server will store it."""
    code: str
    """Of an error about it."""
    pieces: list[bytes | _Member]

    @property
    def size(self) -> int:
        return sum(len(p) if isinstance(p, bytes) else p.size for p in self.pieces)

    @property
    def files(self) -> list[Path]:
        return [piece.path for piece in self.pieces if isinstance(piece, _Member)]

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def chunks(self) -> Iterator[bytes]:
        for piece in self.pieces:
            yield from [piece] if isinstance(piece, bytes) else self._read(piece)

    def changed(self) -> InputError:
        detail = f"'{self.path}' changed while it was being sent. Send it once it is complete."
        return InputError(detail, self.code)

    def _read(self, member: _Member) -> Iterator[bytes]:
        left = member.size
        try:
            with member.path.open("rb") as file:
                while left and (chunk := file.read(min(left, CHUNK_BYTES))):
                    left -= len(chunk)
                    yield chunk
                if left or file.read(1):
                    raise self.changed()
        except OSError as error:
            raise _unreadable(member.path, error, self.code) from None


def source_of(path: Path, code: str, *, is_model: bool = False) -> Source:
    """Raises InputError with `code`."""
    name = path.name if path.name not in ("", "..") else path.resolve().name
    try:
        size = path.stat().st_size
        if path.is_dir():
            members = _files_under(path)
            if not members:
                raise InputError(f"The folder '{path}' holds no files. Check the path.", code)
        elif not path.is_file():
            raise InputError(f"'{path}' is a pipe or a device. Save it as a file first.", code)
        elif not size:
            raise InputError(f"'{path}' is empty. Check that it was written in full.", code)
        elif is_model and (weights := _weights_of(path)):
            members = {name: path, **weights}
        else:
            return Source(path, _as_stored(name), code, [_Member(path, size)])
        return Source(path, _as_stored(f"{name}.tar"), code, list(_tar_of(members)))
    except OSError as error:
        raise _unreadable(Path(error.filename or path), error, code) from None


def _unreadable(path: Path, error: OSError, code: str) -> InputError:
    is_missing = isinstance(error, FileNotFoundError)
    fault = "does not exist" if is_missing else f"cannot be read: {error.strerror}"
    return InputError(f"'{path}' {fault}. Check the path.", code)


def _as_stored(name: str) -> str:
    """Without what would break a form's header. The end stays, since it hints at the format."""
    return re.sub(r'["\\]', "_", "".join(filter(str.isprintable, name)))[-_NAME_CHARACTERS:]


def _files_under(folder: Path) -> dict[str, Path]:
    """Hidden files stay here: the server would ignore them, and they may hold secrets."""

    def fail(error: OSError) -> None:
        raise error

    files, visited = {}, set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.is_file():
                files[path.relative_to(folder).as_posix()] = path
    return files


def _weights_of(model: Path) -> dict[str, Path]:
    """The model's external data. The server refuses what is missing or outside the folder."""
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        places = {Path(os.fsdecode(location)) for location in _locations_in(content)}
    return {
        place.as_posix(): model.parent / place
        for place in sorted(places)
        if not place.is_absolute()
        and ".." not in place.parts
        # Unlike Path.is_file, it does not raise on a name that is too long.
        and os.path.isfile(model.parent / place)  # noqa: PTH113
    }


def _locations_in(content: mmap.mmap) -> Iterator[bytes]:
    """A search for the field's bytes, since parsing the model would need onnx and much memory."""
    start = 0
    while (found := content.find(_LOCATION, start)) >= 0:
        start = found + len(_LOCATION)
        if _EXTERNAL_DATA.search(content[max(found - 3, 0) : found]):
            low, high = content[start : start + 2].ljust(2, b"\0")
            first, length = (start + 1, low) if low < 128 else (start + 2, low - 128 + (high << 7))
            yield content[first : first + length]


def _tar_of(members: Mapping[str, Path]) -> Iterator[bytes | _Member]:
    for name, path in members.items():
        header = tarfile.TarInfo(name)
        header.size = path.stat().st_size
        yield header.tobuf(tarfile.PAX_FORMAT, "utf-8")
        yield _Member(path, header.size)
        yield bytes(-header.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
