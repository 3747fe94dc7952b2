"""A user's file, which knows how to name itself in a message."""

import lzma
import os
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from charset_normalizer import from_bytes

from fusewright.optimizer.errors import BadInputError, is_full_disk
from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.kinds import HEAD_BYTES, Kind, kind_of_bytes, kind_of_zip

# What the standard library's decoders raise on damaged data.
_DECODER_ERRORS = (
    EOFError,
    OSError,
    OverflowError,
    RuntimeError,
    ValueError,
    lzma.LZMAError,
    struct.error,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "__pycache__"}
_ZIP_TAIL_BYTES = 2**16 + 128
# What charset-normalizer should try first, in the two forms that it heeds: UTF-8's signature, and
# a declaration. Left to statistics, it takes short UTF-8 and Western texts for rarer encodings.
_USUAL_ENCODINGS = b"\xef\xbb\xbfdefault encoding: cp1252\n"
_WIDE_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")
_ENCODINGS = "ascii utf8 utf16 utf32 utf-16-le cp1251 cp1252 cp1253 cp949 cp950 gb18030 sjisx0213"


@dataclass(frozen=True)
class UserFile:
    path: Path
    name: str
    """The upload's own name, or the path inside the archive or folder that holds it."""
    error: type[BadInputError]
    container: "UserFile | None" = None

    def __str__(self) -> str:
        return f"'{self.name}' in {self.container}" if self.container else f"'{self.name}'"

    @property
    def place(self) -> PurePosixPath:
        return PurePosixPath(self.name)

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def kind(self) -> Kind:
        if self.path.is_dir():
            return Kind.FOLDER
        kind = kind_of_bytes(self.head())
        if kind is not Kind.ZIP:
            return kind
        with self.open_zip() as archive:
            return kind_of_zip([member.filename for member in files_in_zip(archive)])

    @cached_property
    def encoding(self) -> str:
        with self.reading(), self.path.open("rb") as stream:
            # Further blocks of ASCII tell nothing, and a large table need not fit in memory.
            blocks = iter(partial(stream.read, 512), b"")
            sample = next(blocks, b"") + b"".join(b for b in blocks if not b.isascii())
        sample = sample if sample.startswith(_WIDE_MARKS) else _USUAL_ENCODINGS + sample
        if match := from_bytes(sample, threshold=2, cp_isolation=_ENCODINGS.split()).best():
            return match.encoding
        raise self.refusal("is damaged, or in an encoding that is not read. Save it as UTF-8.")

    def head(self) -> bytes:
        with self.reading(), self.path.open("rb") as stream:
            return stream.read(HEAD_BYTES)

    def member(self, path: Path, name: str) -> "UserFile":
        return UserFile(path, name, self.error, self)

    def refusal(self, predicate: str) -> BadInputError:
        return self.error(f"{self} {predicate}")

    def damaged(self, reason: object) -> BadInputError:
        return self.refusal(f"is truncated or damaged ({reason}). Save or copy it again.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Turn a decoder's complaint into a refusal. An OSError's text would show our paths."""
        try:
            yield
        except PermissionError:
            raise self.refusal("cannot be read: permission denied.") from None
        except NotImplementedError as error:
            raise self.refusal(f"cannot be unpacked: {error}. Pack it as a plain zip.") from None
        except _DECODER_ERRORS as error:
            if is_full_disk(error):
                raise
            reason = getattr(error, "strerror", None) or str(error) or "it ends early"
            raise self.damaged(f"{reason:.200}") from None

    def open_zip(self) -> zipfile.ZipFile:
        """Open it as a zip file, once its index shows that it is within the limits."""
        with self.reading():
            count, index_bytes = _zip_index_size(self.path)
            limits.MEMBERS.check(count, str(self))
            limits.ARCHIVE_INDEX.check(index_bytes, str(self))
            archive = zipfile.ZipFile(self.path)
        try:
            self._check_zip(archive.infolist(), count)
        except BadInputError:
            archive.close()
            raise
        return archive

    def _check_zip(self, members: list[zipfile.ZipInfo], count: int) -> None:
        # Some writers let the 16-bit count wrap around, or stick at its top.
        if (len(members) - count) % 2**16 and count != 0xFFFF:
            raise self.damaged(f"its index lists {len(members)} of {count} files")
        limits.MEMBERS.check(len(members), str(self))
        limits.unpacked_limit(self.size).check(sum(m.file_size for m in members), str(self))
        if any(member.flag_bits & 1 for member in members):
            raise self.refusal("is encrypted. Pack it again without a password.")


def open_upload(path: Path, error: type[BadInputError]) -> UserFile:
    upload = UserFile(path.absolute(), path.name or path.resolve().name, error)
    try:
        path.stat()
    except FileNotFoundError:
        raise upload.refusal("does not exist. Check the path.") from None
    except OSError as failure:
        raise upload.refusal(f"cannot be opened: {failure.strerror}. Check the path.") from None
    if not (path.is_file() or path.is_dir()):
        raise upload.refusal("is a pipe or a device. Save it as a file first.")
    return upload


def files_in_zip(archive: zipfile.ZipFile) -> list[zipfile.ZipInfo]:
    return [
        member
        for member in archive.infolist()
        if not member.filename.endswith(("/", "\\")) and not is_clutter(member.filename)
    ]


def is_clutter(name: str) -> bool:
    """What operating systems and editors leave in folders."""
    return any(
        part.lower() in _CLUTTER or (part.startswith((".", "~$")) and part not in (".", ".."))
        for part in re.split(r"[/\\]", name)
    )


def leaves_folder(name: str) -> bool:
    """Whether a relative path could lead outside its folder, on any operating system."""
    return bool(re.match(r"[/\\]|[A-Za-z]:[/\\]", name)) or ".." in re.split(r"[/\\]", name)


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key that puts 2 before 10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,30})", name)]


def listed(names: Iterable[object], most: int = 8) -> str:
    spelled = [f"'{name!s:.80}'" for name in names]
    rest = f" and {len(spelled) - most:,} more" if len(spelled) > most else ""
    return ", ".join(spelled[:most]) + rest or "nothing"


def _zip_index_size(path: Path) -> tuple[int, int]:
    """The count of members and the bytes of their index, which `zipfile` would load whole."""
    with path.open("rb") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - _ZIP_TAIL_BYTES))
        tail = stream.read()
    end = tail.rfind(b"PK\x05\x06")
    if end < 0:
        raise EOFError("the index at the end of the zip file is missing")
    zip64_end = end - 76
    if zip64_end >= 0 and tail.startswith(b"PK\x06\x06", zip64_end):
        return struct.unpack_from("<QQ", tail, zip64_end + 32)
    return struct.unpack_from("<HI", tail, end + 10)
