"""The stylesheet, scripts and icon. Their path holds a hash of them all, so browsers keep them."""

import hashlib
from functools import cache
from importlib import resources
from pathlib import PurePath

from fastapi import APIRouter, HTTPException, Response

from fusewright.optimizer.reporting.render.page import script, stylesheet

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_STYLES = ("shell.css", "controls.css", "tables.css", "pages.css")

router = APIRouter()


def url_of(name: str) -> str:
    return f"/assets/{_version()}/{name}"


@router.api_route("/assets/{version}/{name}", methods=["GET", "HEAD"])
async def get_asset(version: str, name: str) -> Response:
    if name not in _assets():
        raise HTTPException(404)
    # During an upgrade, a page from one release may ask a process of another.
    caching = "public, max-age=31536000, immutable" if version == _version() else "no-store"
    headers = {"Cache-Control": caching, "X-Content-Type-Options": "nosniff"}
    return Response(_assets()[name], 200, headers, _MEDIA_TYPES[PurePath(name).suffix])


@cache
def _assets() -> dict[str, str]:
    files = (resources.files("fusewright.app.web") / "static").iterdir()
    texts = {f.name: f.read_text("utf-8") for f in files if PurePath(f.name).suffix in _MEDIA_TYPES}
    styles = [stylesheet(), *map(texts.pop, _STYLES)]
    return texts | {"dashboard.css": "\n".join(styles), "result.js": script()}


@cache
def _version() -> str:
    return hashlib.sha256(repr(sorted(_assets().items())).encode()).hexdigest()[:12]
