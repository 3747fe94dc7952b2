"""Keeps web pages from driving the service while it asks for no key.

Listening on loopback is not enough: a page can post a form to it, or point its own host name at
127.0.0.1 and then read the answers too. The first shows in Origin, the second in Host.
"""

import ipaddress
import re

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from fusewright.app.access import is_keyless
from fusewright.app.problems import ForbiddenError, problem_for
from fusewright.store.errors import UnavailableError

_HOST_HEADER = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>[^:]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class LocalOnly:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reason = _objection(Headers(scope=scope)) if scope["type"] == "http" else None
        respond = self._app
        try:
            if reason is not None and await run_in_threadpool(_is_keyless, Request(scope)):
                raise ForbiddenError(reason)
        except (ForbiddenError, UnavailableError) as error:
            respond = problem_for(Request(scope), error)
        await respond(scope, receive, send)


def _is_keyless(request: Request) -> bool:
    # A session connects only at its first query, so beyond loopback this costs none.
    with request.app.state.backends.database.transaction() as session:
        return is_keyless(session, request)


def _objection(headers: Headers) -> str | None:
    host, origin = headers.get("host", ""), headers.get("origin")
    parts = _HOST_HEADER.fullmatch(host)
    if not parts or not is_loopback(parts["ipv6"] or parts["name"]):
        return (
            f"Without keys, the service does not answer to the host '{host:.100}'. "
            "Use localhost or 127.0.0.1, or run `fusewright keys create NAME`."
        )
    if origin is not None and origin.lower() != f"http://{host.lower()}":
        return f"The service takes no requests from pages of another origin ('{origin:.100}')."
    return None
