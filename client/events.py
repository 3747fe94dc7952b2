"""Follows a job's events across broken connections."""

import json
import math
from collections.abc import Iterable, Iterator
from time import monotonic, sleep

import httpx

from fusewright.client.connection import SILENCE_S, Connection, PassingError, job_path
from fusewright.client.errors import ProtocolError, UnavailableError, WaitTimeoutError
from fusewright.client.records import Event, Job

_RECONNECT_S = 1
# A read cannot be cut short once it has begun, so under a deadline each is brief.
_SILENCE_UNDER_DEADLINE_S = 5


def follow(
    connection: Connection, job_id: str, after: int, timeout_s: float | None
) -> Iterator[Event]:
    """Behind a proxy that lets no stream through, it still ends when the job does."""
    deadline = math.inf if timeout_s is None else monotonic() + timeout_s
    has_ended = False
    while True:
        pause_s: float = _RECONNECT_S
        try:
            for event in _stream(connection, job_id, after, deadline):
                after = event.id
                yield event
                if event.is_final:
                    return
        except PassingError as error:
            pause_s = max(pause_s, error.retry_after_s)
        if has_ended:
            return
        try:
            # This is what waits out an outage, and notices that the job was deleted.
            has_ended = connection.fetch(Job, "GET", job_path(job_id), deadline=deadline).is_final
        except UnavailableError:
            if monotonic() < deadline:
                raise
        if not has_ended:
            if (left_s := deadline - monotonic()) <= 0:
                raise WaitTimeoutError(f"The job {job_id} has not ended within {timeout_s:g} s.")
            sleep(min(pause_s, left_s))


def _stream(connection: Connection, job_id: str, after: int, deadline: float) -> Iterator[Event]:
    left_s = max(deadline - monotonic(), 1)
    silence_s = SILENCE_S if math.isinf(left_s) else min(left_s, _SILENCE_UNDER_DEADLINE_S)
    with connection.open(
        "GET",
        job_path(job_id, "events"),
        headers={"Accept": "text/event-stream", "Last-Event-ID": str(after)},
        timeout=httpx.Timeout(silence_s),
    ) as response:
        for fields in _messages(response.iter_bytes()):
            # A newer server may add events of other types.
            if b"data" in fields and fields.get(b"event", b"message") == b"message":
                yield _event_in(connection, fields)
            if monotonic() >= deadline:
                return


def _event_in(connection: Connection, fields: dict[bytes, bytes]) -> Event:
    try:
        return connection.parse(Event, {**json.loads(fields[b"data"]), "id": int(fields[b"id"])})
    except (KeyError, TypeError, ValueError):
        raise ProtocolError(f"{connection.url} sent an event that is not Fusewright's.") from None


def _messages(chunks: Iterable[bytes]) -> Iterator[dict[bytes, bytes]]:
    """Server-sent events, less one that is cut off. httpx's own lines also end at U+2028."""
    fields: dict[bytes, bytes] = {}
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line := line.removesuffix(b"\r"):
                name, _, value = line.partition(b":")
                earlier = fields[name] + b"\n" if name == b"data" and name in fields else b""
                fields[name] = earlier + value.removeprefix(b" ")
            else:
                yield fields
                fields = {}
