"""Trades a key for a cookie, and ends that again."""

import re
from urllib.parse import parse_qsl

import structlog
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy.orm import Session

from fusewright.app.access import COOKIE, identify
from fusewright.app.dependencies import Records, TheBackends
from fusewright.app.problems import ForbiddenError, TooLargeError, UnauthorizedError
from fusewright.app.web.rendering import render
from fusewright.store import keys

_MAX_BODY_BYTES = 16_384
# Browsers read `//host` and `/\host` as other sites, and drop tabs and line breaks first.
_LOCAL_PATH = re.compile(r"/(?!/)[^\\\x00-\x20\x7f]*")

router = APIRouter()

log = structlog.get_logger()


async def _refuse_other_sites(request: Request) -> None:
    """There is no CSRF token before a login, so this goes by what the browser says."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        is_ours = site in ("same-origin", "none")
    else:
        is_ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_ours:
        raise ForbiddenError("Another site sent this form. Open the dashboard and try there.")


@router.get("/login")
def show_login(request: Request, backends: TheBackends, next: str = "/") -> Response:
    try:
        identify(request, backends, None)
    except UnauthorizedError:
        return render(request, "login.html", next=_local(next), is_wrong=False)
    return RedirectResponse(_local(next), 303)


@router.post("/login", dependencies=[Depends(_refuse_other_sites)])
async def log_in(request: Request, records: Records) -> Response:
    form = await _read_form(request)
    destination = _local(form.get("next", "/"))
    token = await records(_exchange_key, form.get("key", "").strip(), request.cookies.get(COOKIE))
    if token is None:
        return render(request, "login.html", status=403, next=destination, is_wrong=True)
    response = RedirectResponse(destination, 303)
    response.set_cookie(
        COOKIE,
        token,
        max_age=int(keys.LOGIN_LIFETIME.total_seconds()),
        httponly=True,
        # Not `strict`, under which a link from a pipeline's log would ask for the key again.
        samesite="lax",
        secure=_is_https(request),
    )
    return response


@router.post("/logout", dependencies=[Depends(_refuse_other_sites)])
async def log_out(request: Request, records: Records) -> Response:
    if token := request.cookies.get(COOKIE):
        await records(keys.log_out, token)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE, httponly=True, secure=_is_https(request))
    return response


def _exchange_key(session: Session, secret: str, earlier_token: str | None) -> str | None:
    key = keys.for_secret(session, secret)
    if key is None:
        return None
    if earlier_token:
        keys.log_out(session, earlier_token)
    log.info("Logged in", key=key.id)
    return keys.log_in(session, key)


async def _read_form(request: Request) -> dict[str, str]:
    """Anyone may post here, so the limit is far below that of other forms."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise TooLargeError("That is too long to be a key. Paste the key alone.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _local(path: str) -> str:
    return path if _LOCAL_PATH.fullmatch(path) else "/"


def _is_https(request: Request) -> bool:
    """Behind a proxy that ends TLS, only the browser may know."""
    return request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
