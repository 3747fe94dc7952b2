"""Gets a file onto the server, unless it is there already."""

import secrets
from collections.abc import Iterator
from contextlib import suppress

import httpx

from fusewright.client.connection import SILENCE_S, Connection
from fusewright.client.errors import RefusedError
from fusewright.client.records import Page, Upload
from fusewright.client.sources import Source

ROUTES = {
    "model": "/v1/models",
    "candidate": "/v1/models",
    "calibration": "/v1/datasets",
    "evaluation": "/v1/datasets",
}
LARGE_BYTES = 4 << 20
# The server answers only once it has hashed and stored the file.
_STORED_BYTES_PER_S = 5e6


def ensure_stored(connection: Connection, role: str, source: Source) -> Upload:
    """The name must match too: it hints at the format, and the report shows it."""
    wanted = {"sha256": source.sha256, "name": source.name}
    for upload in connection.fetch(Page[Upload], "GET", ROUTES[role], params=wanted).items:
        if (upload.sha256, upload.name) == (source.sha256, source.name):
            connection.observer.skipped(source.name)
            return upload
    return send(connection, role, source)


def send(connection: Connection, role: str, source: Source) -> Upload:
    """Sending a file again also repairs the server's copy."""
    if source.size >= LARGE_BYTES:
        # httpx reads no refusal until all is sent. With no body, a key that may upload gets 415.
        with suppress(RefusedError):
            connection.request("POST", ROUTES[role])
    form = _Form(connection, source)
    timeout = httpx.Timeout(SILENCE_S + source.size / _STORED_BYTES_PER_S, connect=10)
    upload = connection.fetch(
        Upload, "POST", ROUTES[role], content=form, headers=form.headers, timeout=timeout
    )
    if upload.sha256 != source.sha256:
        raise source.changed()
    return upload


class _Form:
    """A multipart body of one file, which starts afresh each time that it is read."""

    def __init__(self, connection: Connection, source: Source) -> None:
        self._observer, self._source = connection.observer, source
        boundary = secrets.token_hex(16)
        self._head = (
            f'--{boundary}\r\nContent-Disposition: form-data; name="file"; '
            f'filename="{source.name}"\r\nContent-Type: application/octet-stream\r\n\r\n'
        ).encode()
        self._tail = f"\r\n--{boundary}--\r\n".encode()
        self.headers = {
            "Content-Type": f"multipart/form-data; boundary={boundary}",
            "Content-Length": str(len(self._head) + source.size + len(self._tail)),
        }

    def __iter__(self) -> Iterator[bytes]:
        yield self._head
        done, size = 0, self._source.size
        for chunk in filter(None, self._source.chunks()):
            yield chunk
            done += len(chunk)
            self._observer.transferred("upload", self._source.name, done, size)
        yield self._tail
