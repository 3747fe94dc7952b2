"""Files by their SHA-256, in a local folder or an object store."""

import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from obstore.store import LocalStore, ObjectStore, from_url

from store.errors import DamagedBlobError

CHUNK_SIZE = 1 << 20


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
        self._store = _open(url)

    def put(self, file: IO[bytes]) -> Digest:
        """Store a whole file. On return it is durable, so a row that names it may commit."""
        file.seek(0)
        digest = digest_of(iter(lambda: file.read(CHUNK_SIZE), b""))
        # Rewriting a sound blob would put it at risk until the next fsync.
        if not self._is_sound(digest.sha256):
            file.seek(0)
            self._store.put(_key(digest.sha256), file, max_concurrency=4)
        self._sync(digest.sha256)
        return digest

    def read(self, sha256: str, span: range | None = None) -> Iterator[bytes]:
        """Stream a blob, or a non-empty span of its bytes. See `verified` for its checksum."""
        try:
            found = self._store.get(
                _key(sha256), options={"range": (span.start, span.stop)} if span else {}
            )
        except FileNotFoundError:
            raise _damaged(sha256, "is missing") from None
        for chunk in found.stream(CHUNK_SIZE):
            yield bytes(chunk)

    def download(self, sha256: str, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(verified(self.read(sha256), sha256))

    def check(self) -> None:
        """Raise unless the store takes a write."""
        self._store.put("ready", b"")

    def _is_sound(self, sha256: str) -> bool:
        try:
            return digest_of(self.read(sha256)).sha256 == sha256
        except DamagedBlobError:
            return False

    def _sync(self, sha256: str) -> None:
        """obstore renames a local file into place, but leaves it in the page cache."""
        if not isinstance(self._store, LocalStore) or self._store.prefix is None:
            return
        key = Path(_key(sha256))
        for part in (key, *key.parents):
            descriptor = os.open(self._store.prefix / part, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


def _open(url: str) -> ObjectStore:
    if "://" not in url:
        return LocalStore(Path(url).resolve(), mkdir=True)
    if url.startswith("file://"):
        return LocalStore.from_url(url, mkdir=True)
    return from_url(
        url,
        client_options={
            # The default of 30 s covers a whole body, which a large model outlasts.
            "timeout": "1h",
            "read_timeout": "60s",
            # Giving any option hides this variable from obstore.
            "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("1", "true"),
        },
    )


def _key(sha256: str) -> str:
    return f"sha256/{sha256[:2]}/{sha256}"


def _damaged(sha256: str, fault: str) -> DamagedBlobError:
    return DamagedBlobError(
        f"The stored file with SHA-256 {sha256} {fault}. "
        "Submit the job's files again, or restore the blobs from a backup."
    )
