"""Unpacks zip and tar archives and compressed files, and lists folders the same way."""

import bz2
import gzip
import lzma
import os
import posixpath
import re
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.kinds import ARCHIVES, HEAD_BYTES, Kind, kind_of_bytes
from fusewright.optimizer.intake.uploads import UserFile, is_clutter, leaves_folder, natural_order

_CHUNK_BYTES = 4 * limits.MIB
_UTF8_NAME_FLAG = 0x800
# Counting costs a second decompression, which a model's few large files are spared.
_MEMBERS_WORTH_COUNTING = 2000
_DECOMPRESSORS: dict[Kind, Callable[[Path, str], Any]] = {
    Kind.TAR: open,
    Kind.GZIP: gzip.open,
    Kind.BZIP2: bz2.open,
    Kind.XZ: lzma.open,
}


def files_of(upload: UserFile, folder: Path) -> list[UserFile]:
    """The files in an archive (unpacked into `folder`) or a folder; else the upload itself."""
    if upload.kind not in ARCHIVES:
        return [upload]
    with upload.reading():
        files = _walk(upload) if upload.kind is Kind.FOLDER else _unpack(upload, folder)
    if not files:
        raise upload.refusal("holds no files. Check what was packed.")
    return sorted(files, key=lambda file: natural_order(file.name))


def _walk(upload: UserFile) -> list[UserFile]:
    def fail(error: OSError) -> None:
        raise error

    paths: list[str] = []
    visited = set()
    for parent, folders, names in os.walk(upload.path, onerror=fail, followlinks=True):
        if (identity := os.stat(parent)[1:3]) in visited:  # noqa: PTH116
            folders[:] = names = []
        visited.add(identity)
        folders[:] = sorted(folder for folder in folders if not is_clutter(folder))
        paths += (f"{parent}/{name}" for name in names if not is_clutter(name))
        limits.MEMBERS.check(len(paths), str(upload))
    files = filter(Path.is_file, map(Path, paths))
    return [upload.member(path, path.relative_to(upload.path).as_posix()) for path in files]


def _unpack(upload: UserFile, folder: Path) -> list[UserFile]:
    unpacker = _Unpacker(upload, folder)
    if upload.kind is Kind.ZIP:
        _unpack_zip(upload, unpacker)
    else:
        with _DECOMPRESSORS[upload.kind](upload.path, "rb") as stream:
            is_tar = kind_of_bytes(stream.read(HEAD_BYTES)) is Kind.TAR
            stream.seek(0)
            if is_tar:
                _unpack_tar(upload, stream, unpacker)
            else:
                unpacker.add_file(upload.place.stem.lstrip(".") or "content", 0, stream)
    return unpacker.finish()


class _Unpacker:
    """Writes regular files under one folder and nothing else, whatever the archive says."""

    def __init__(self, upload: UserFile, folder: Path) -> None:
        self._upload = upload
        self._folder = folder
        self._room = limits.unpacked_limit(upload.size)
        self._bytes = 0
        self._files: dict[str, UserFile] = {}
        self._links: dict[str, str] = {}

    def add_file(self, raw_name: str, declared_bytes: int, stream: IO[bytes]) -> None:
        name = self.checked_name(raw_name)
        self._room.check(self._bytes + declared_bytes, str(self._upload))
        if is_clutter(name):
            self._bytes += declared_bytes
            return
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as target:
            while chunk := stream.read(_CHUNK_BYTES):
                self._bytes += len(chunk)
                self._room.check(self._bytes, str(self._upload))
                target.write(chunk)
        self._files[name] = self._upload.member(path, name)

    def add_link(self, raw_name: str, target: str, *, from_root: bool = False) -> None:
        name = self.checked_name(raw_name)
        if is_clutter(name):
            return
        start = "" if from_root else posixpath.dirname(name)
        resolved = posixpath.normpath(posixpath.join(start, target))
        if leaves_folder(resolved):
            raise self._upload.refusal(
                f"holds '{name}', a link to '{target:.200}', which is outside the archive. "
                "Pack the file itself (`tar --dereference`)."
            )
        self._links[name] = resolved

    def checked_name(self, raw_name: str) -> str:
        if leaves_folder(raw_name):
            raise self._upload.refusal(
                f"holds '{raw_name:.200}', a path that points outside the archive's folder. "
                "Pack it again from inside the folder, with relative paths."
            )
        name = posixpath.normpath(raw_name.replace("\\", "/"))
        limits.NESTING.check(name.count("/"), f"A path in {self._upload}")
        return name.encode(errors="replace").decode()

    def finish(self) -> list[UserFile]:
        """A link to a file becomes a copy of it."""
        for name, target in self._links.items():
            for _ in range(limits.NESTING.most):
                target = self._links.get(target, target)
            if name not in self._files and (file := self._files.get(target)):
                with file.path.open("rb") as stream:
                    self.add_file(name, file.size, stream)
        return list(self._files.values())


def _unpack_zip(upload: UserFile, unpacker: _Unpacker) -> None:
    with upload.open_zip() as archive:
        for member in archive.infolist():
            unpacker.checked_name(member.filename)
        for member in archive.infolist():
            name = _zip_name(member)
            with archive.open(member) as stream:
                if stat.S_ISLNK(member.external_attr >> 16):
                    unpacker.add_link(name, stream.read(HEAD_BYTES).decode(errors="replace"))
                elif not name.endswith(("/", "\\")):
                    unpacker.add_file(name, member.file_size, stream)


def _zip_name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux tools write UTF-8 names without setting the flag that says so."""
    if not member.flag_bits & _UTF8_NAME_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


class _WatchedTar:
    """`tarfile` loads a header of any size, and takes a damaged one for the archive's end."""

    def __init__(self, upload: UserFile, stream: IO[bytes]) -> None:
        self._upload = upload
        self._stream = stream
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable
        self.at_end_marker = False

    def read(self, size: int) -> bytes:
        limits.ARCHIVE_INDEX.check(size, str(self._upload))
        data = self._stream.read(size)
        self.at_end_marker = data == bytes(tarfile.BLOCKSIZE)
        return data


def _tar_headers(upload: UserFile) -> Iterator[bytes]:
    """Each member's, ten times as fast as `tarfile`, which is left to judge any odd one."""
    room, block = limits.unpacked_limit(upload.size).most, tarfile.BLOCKSIZE
    with _DECOMPRESSORS[upload.kind](upload.path, "rb") as stream:
        while size := re.match(rb" *[0-7]+", (header := stream.read(block))[124:136]):
            padded = (int(size[0], 8) + block - 1) // block * block
            if (room := room - padded - block) < 0:
                return
            stream.seek(padded, os.SEEK_CUR)
            if header[156] not in b"xgLK":  # These only describe the next member.
                yield header


def _unpack_tar(upload: UserFile, stream: IO[bytes], unpacker: _Unpacker) -> None:
    watched = _WatchedTar(upload, stream)
    with tarfile.open(fileobj=cast(IO[bytes], watched), mode="r:") as archive:
        for count, member in enumerate(archive, 1):
            limits.MEMBERS.check(count, str(upload))
            if count == _MEMBERS_WORTH_COUNTING:
                limits.MEMBERS.check_count(_tar_headers(upload), str(upload))
            if member.issym() or member.islnk():
                unpacker.add_link(member.name, member.linkname, from_root=member.islnk())
            elif member.isfile() and (content := archive.extractfile(member)):
                unpacker.add_file(member.name, member.size, content)
            else:
                unpacker.checked_name(member.name)
    if not watched.at_end_marker:
        raise upload.damaged("the tar archive lacks its end marker")
    # A decompressor compares its checksum only at the very end.
    while stream.read(_CHUNK_BYTES):
        limits.unpacked_limit(upload.size).check(stream.tell(), str(upload))
