"""Who is calling, and what they may do. It is settled before a request's body is read."""

import hashlib
import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from sqlalchemy.orm import Session

from fusewright.app.dependencies import TheBackends
from fusewright.app.problems import ForbiddenError, UnauthorizedError
from fusewright.store import keys, views
from fusewright.store.errors import StoreError
from fusewright.store.tables import Job, Key, Role, Upload

COOKIE = "fusewright_login"
CSRF_HEADER = "X-CSRF-Token"

_BEARER = HTTPBearer(
    scheme_name="key",
    description="From `fusewright keys create`. None is needed on loopback until one exists.",
    auto_error=False,
)


@dataclass(frozen=True)
class Caller:
    role: Role
    key: Key | None = None
    """None while the service asks for no key."""
    csrf_token: str | None = None
    """Set if a cookie stood for the key."""

    @property
    def key_id(self) -> str | None:
        return self.key.id if self.key else None

    def may_manage(self, sent: Job | views.Job | Upload) -> bool:
        """What came before the first key is nobody's own."""
        return self.role == Role.ADMIN or (self.role == Role.SUBMIT and sent.key_id == self.key_id)

    def options_of(self, job: Job | views.Job) -> dict[str, Any]:
        return job.options if self.may_manage(job) else views.without_secrets(job.options)


def is_keyless(session: Session, request: Request) -> bool:
    return bool(request.app.state.on_loopback) and not keys.ever_created(session)


def identify(
    request: Request,
    backends: TheBackends,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)],
) -> Caller:
    """Raises UnauthorizedError, and counts the request against the key's rate."""
    token = None if bearer else request.cookies.get(COOKIE)
    with backends.database.transaction() as session:
        if bearer:
            key = keys.for_secret(session, bearer.credentials)
        else:
            key = keys.for_login(session, token) if token else None
        if key is None and is_keyless(session, request):
            return Caller(Role.ADMIN)
    if key is None:
        raise UnauthorizedError(
            "The key is wrong or was revoked. Ask an admin for a new one."
            if bearer
            else "This server asks for a key. Send one as `Authorization: Bearer KEY`; "
            "its operator makes them with `fusewright keys create NAME`."
        )
    request.state.key_id = key.id
    csrf_token = _csrf_token_of(token) if token else None
    if csrf_token and request.method not in ("GET", "HEAD"):
        _check_csrf_token(request, csrf_token)
    request.app.state.rate_limit.count(key.id)
    if keys.is_use_worth_noting(key):
        # Reading must work on a full disk too.
        with suppress(StoreError), backends.database.transaction() as session:
            keys.note_use(session, key)
    return Caller(key.role, key, csrf_token)


def _requiring(role: Role) -> Callable[[Caller], Awaitable[Caller]]:
    async def check(caller: Annotated[Caller, Depends(identify)]) -> Caller:
        if not caller.role.includes(role):
            raise ForbiddenError(
                f"This needs a key with the role '{role}', and yours has '{caller.role}'."
            )
        return caller

    return check


READ, SUBMIT, ADMIN = (Depends(_requiring(role)) for role in Role)
Reader = Annotated[Caller, READ]
Submitter = Annotated[Caller, SUBMIT]
Admin = Annotated[Caller, ADMIN]


def _csrf_token_of(login_token: str) -> str:
    """Another site can make a browser send the cookie, but cannot read it to work this out."""
    return hashlib.sha256(f"csrf {login_token}".encode()).hexdigest()


def _check_csrf_token(request: Request, expected: str) -> None:
    if not hmac.compare_digest(request.headers.get(CSRF_HEADER, "").encode(), expected.encode()):
        raise ForbiddenError(f"The {CSRF_HEADER} header is missing or stale. Reload the page.")
