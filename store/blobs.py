"""Files by their SHA-256, in a local folder or an object store."""

import hashlib
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import IO

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import LocalStore, MemoryStore, ObjectStore, from_url

from fusewright.store.disk import check_room
from fusewright.store.errors import (
    AccessDeniedError,
    DamagedBlobError,
    SetupError,
    UnavailableError,
    noticing_full_disk,
)

CHUNK_SIZE = 1 << 20
_NEVER_STORED = "sha256/none"


@dataclass(frozen=True)
class Digest:
    sha256: str
    size: int
    crc32: int


def digest_of(chunks: Iterable[bytes]) -> Digest:
    sha256, size, crc32 = hashlib.sha256(), 0, 0
    for chunk in chunks:
        sha256.update(chunk)
        size += len(chunk)
        crc32 = zlib.crc32(chunk, crc32)
    return Digest(sha256.hexdigest(), size, crc32)


def digest_of_file(file: IO[bytes]) -> Digest:
    file.seek(0)
    return digest_of(iter(lambda: file.read(CHUNK_SIZE), b""))


def verified(chunks: Iterable[bytes], sha256: str) -> Iterator[bytes]:
    """Hold the last chunk back until the checksum is known, so that bad bytes never look whole."""
    seen, held = hashlib.sha256(), b""
    for chunk in chunks:
        if held:
            yield held
        seen.update(chunk)
        held = chunk
    if seen.hexdigest() != sha256:
        raise _damaged(sha256, "fails its checksum")
    yield held


class Blobs:
    def __init__(self, url: str) -> None:
        # A timeout covers a whole body, which for a large model takes long.
        self._store = _open(url, timeout="1h")
        is_remote = not isinstance(self._store, LocalStore | MemoryStore)
        self._for_small_steps = _open(url, timeout="5s") if is_remote else self._store
        self._folder = self._store.prefix if isinstance(self._store, LocalStore) else None

    def put(self, file: IO[bytes], sha256: str) -> None:
        """Store a whole file durably. Go through `blob_gc.keep`, or it is never collected."""
        with _translated_errors():
            # Rewriting a sound blob would put it at risk until the next fsync.
            if not self._is_sound(sha256):
                file.seek(0)
                self._store.put(_key(sha256), file, max_concurrency=2)
            self._sync(_key(sha256))

    def read(self, sha256: str, span: range | None = None) -> Iterator[bytes]:
        """Stream a blob, or a non-empty span of its bytes. See `verified` for its checksum."""
        with _translated_errors():
            try:
                found = self._store.get(
                    _key(sha256), options={"range": (span.start, span.stop)} if span else {}
                )
            except FileNotFoundError:
                raise _damaged(sha256, "is missing") from None
            for chunk in found.stream(CHUNK_SIZE):
                yield bytes(chunk)

    def download(self, sha256: str, path: Path, check: Callable[[], None] = lambda: None) -> None:
        """`check` is called between chunks, and may raise to end a long copy."""
        with path.open("wb") as file:
            for chunk in verified(self.read(sha256), sha256):
                check()
                file.write(chunk)

    def delete(self, sha256: str) -> None:
        with _translated_errors(), suppress(FileNotFoundError):
            self._for_small_steps.delete(_key(sha256))

    def remove_fragments(self, sha256: str) -> None:
        """What a `put` that was killed leaves in a folder. Call only while none is under way."""
        if self._folder:
            for fragment in self._folder.glob(f"{_key(sha256)}#*"):
                fragment.unlink(missing_ok=True)

    def put_marker(self, name: str) -> None:
        """An empty file at the store's top."""
        with _translated_errors():
            self._for_small_steps.put(name, b"")
            self._sync(name)

    def has_marker(self, name: str) -> bool:
        with _translated_errors(), suppress(FileNotFoundError):
            return bool(self._for_small_steps.head(name))
        return False

    def check(self) -> None:
        """Raise unless the store takes a write."""
        self.put_marker("ready")
        self.check_missing_keys()

    def check_room(self) -> None:
        """Raises DiskFullError. An object store does not tell."""
        if self._folder:
            check_room(self._folder)

    def check_missing_keys(self) -> None:
        """Raises SetupError where a missing key cannot be told from a forbidden one.

        Every `put` first looks for its key. Call this once the credentials are known to be right.
        """
        try:
            self.has_marker(_NEVER_STORED)
        except AccessDeniedError as error:
            raise SetupError(
                "The blob store answers 403 for a key that is only missing, so nothing could be "
                "stored. Allow the credentials s3:ListBucket on the bucket itself."
            ) from error

    def _is_sound(self, sha256: str) -> bool:
        try:
            return digest_of(self.read(sha256)).sha256 == sha256
        except DamagedBlobError:
            return False

    def _sync(self, key: str) -> None:
        """obstore renames a local file into place, but leaves it in the page cache."""
        if self._folder is None:
            return
        for part in (Path(key), *Path(key).parents):
            descriptor = os.open(self._folder / part, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _open(url: str, timeout: str) -> ObjectStore:
    if url.startswith("file://"):
        return LocalStore.from_url(url, mkdir=True)
    if not re.match(r"\w+:/", url):
        return LocalStore(Path(url).resolve(), mkdir=True)
    if not url.startswith(("s3://", "memory://")):
        raise ValueError("it must be a folder, or s3://BUCKET/PREFIX")
    allows_http = os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("1", "true")
    for name in ("AWS_ENDPOINT", "AWS_ENDPOINT_URL"):
        schemes = ("https://", "http://") if allows_http else ("https://",)
        if not os.environ.get(name, "https://").startswith(schemes):
            raise SetupError(
                f"{name} must start with https://, or with http:// if AWS_ALLOW_HTTP is true."
            )
    return from_url(
        url,
        # By default a request to a store that is down takes minutes to fail.
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)},
        client_options={
            "timeout": timeout,
            "read_timeout": "60s",
            # Giving any option hides this variable from obstore.
            "allow_http": allows_http,
        },
    )


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        with noticing_full_disk():
            yield
    except (FileNotFoundError, PermissionDeniedError, UnauthenticatedError) as error:
        raise AccessDeniedError(
            "The blob store refuses the server's credentials, or has no such bucket."
        ) from error
    except BaseError as error:
        raise UnavailableError("The blob store is unavailable. Try again shortly.") from error


def _key(sha256: str) -> str:
    return f"sha256/{sha256[:2]}/{sha256}"


def _damaged(sha256: str, fault: str) -> DamagedBlobError:
    return DamagedBlobError(
        f"The stored file with SHA-256 {sha256} {fault}. "
        "Submit the job's files again, or restore the blobs from a backup."
    )
