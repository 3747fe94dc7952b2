"""Serves stored bytes with ETag, Range and HEAD, from any blob store."""

import re
from collections.abc import Callable, Iterator
from http import HTTPStatus
from itertools import chain
from pathlib import PurePath

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from fusewright.app.problems import UnsatisfiableRangeError
from fusewright.optimizer.reporting.render.page import content_policy
from fusewright.store.tables import Artifact

_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".html": "text/html",
    ".json": "application/json",
    ".md": "text/markdown",
    ".py": "text/plain",
    ".xml": "application/xml",
    ".zip": "application/zip",
}
# A report quotes names from the user's model. Even if one got through as markup, it can run no
# script but ours, load nothing, and has an origin of its own.
_POLICY = f"{content_policy()}; frame-ancestors 'self'; sandbox allow-downloads allow-scripts"
_ONE_RANGE = re.compile(r"bytes=\s*(\d{0,30})-(\d{0,30})", re.IGNORECASE)


def download(
    request: Request, artifact: Artifact, read: Callable[[range | None], Iterator[bytes]]
) -> Response:
    etag = f'"{artifact.sha256}"'
    if _is_cached(request, etag):
        return Response(status_code=HTTPStatus.NOT_MODIFIED, headers={"ETag": etag})
    media_type = _MEDIA_TYPES.get(PurePath(artifact.name).suffix, "application/octet-stream")
    disposition = "inline" if media_type in ("text/html", "application/json") else "attachment"
    headers = {
        "ETag": etag,
        "Accept-Ranges": "bytes",
        "Content-Length": str(artifact.size),
        "Content-Disposition": f'{disposition}; filename="{artifact.name}"',
        "Content-Security-Policy": _POLICY,
        "X-Content-Type-Options": "nosniff",
    }
    if request.method == "HEAD":
        return Response(headers=headers, media_type=media_type)

    status, span = HTTPStatus.OK, _wanted_span(request, etag, artifact.size)
    if span:
        status = HTTPStatus.PARTIAL_CONTENT
        headers["Content-Length"] = str(len(span))
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{artifact.size}"
    chunks = read(span)
    # Read before the status is sent, so that a missing blob gets a problem document.
    first = next(chunks, b"")
    return StreamingResponse(chain([first], chunks), status, headers, media_type)


def _is_cached(request: Request, etag: str) -> bool:
    known = request.headers.get("if-none-match", "").split(",")
    return any(tag.strip().removeprefix("W/") in (etag, "*") for tag in known)


def _wanted_span(request: Request, etag: str, size: int) -> range | None:
    """None for the whole file, which is also the answer to several ranges or a malformed one."""
    wanted = _ONE_RANGE.fullmatch(request.headers.get("range", ""))
    if not wanted or not any(wanted.groups()) or request.headers.get("if-range", etag) != etag:
        return None
    first, last = wanted.groups()
    if first:
        span = range(int(first), min(int(last) + 1, size) if last else size)
    else:
        span = range(max(size - int(last), 0), size)
    if not span:
        raise UnsatisfiableRangeError(
            f"The range holds none of the file's {size} bytes.",
            headers={"Content-Range": f"bytes */{size}"},
        )
    return span
