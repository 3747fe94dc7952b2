"""Requests that outlast an outage, and end in a typed error if they fail.

Every request of this package is safe to repeat, so all are retried alike.
"""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from email.utils import parsedate_to_datetime
from time import monotonic, sleep, time
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ValidationError

from fusewright.client import errors
from fusewright.client.address import KEY_VARIABLE, api_key, is_loopback, server_url
from fusewright.client.observer import Observer

Value = TypeVar("Value")
Record = TypeVar("Record", bound=BaseModel)

PATIENCE_S = 300
# A server that has never answered is more often misspelt than restarting.
FIRST_CONTACT_S = 10
# The server pings an event stream every 15 s.
SILENCE_S = 60
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 5
_PASSING_STATUSES = (408, 429, 502, 503, 504)
_ERRORS = {
    401: errors.AuthError,
    403: errors.AuthError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
}


class PassingError(errors.FusewrightError):
    """Another try may well work. It never leaves this package."""

    retry_after_s: float = 0
    made_headway = False


class Connection:
    def __init__(
        self,
        server: str | None,
        key: str | None,
        patience_s: float | None,
        observer: Observer,
        transport: httpx.BaseTransport | None,
    ) -> None:
        url, self._key = server_url(server), api_key(key)
        self.url = str(url).rstrip("/")
        self.observer = observer
        self._given_patience_s = patience_s
        self._has_answered = False
        try:
            self._http = httpx.Client(
                base_url=url,
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=httpx.Timeout(SILENCE_S, connect=10),
                transport=transport,
                # A proxy that the environment names could not reach this machine's loopback.
                mounts={f"all://{url.netloc.decode()}": None} if is_loopback(url) else None,
            )
        except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
            # Its text may quote a proxy's password.
            raise errors.InputError(
                f"The environment's proxy or certificates cannot be used ({type(error).__name__}). "
                "Check HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and SSL_CERT_FILE."
            ) from None

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def open(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        """One try, with the body yet to be read."""
        try:
            built = self._http.build_request(method, path, **request)
        except (UnicodeError, httpx.InvalidURL):
            raise errors.InputError("An id or a filter is too long, or is not UTF-8.") from None
        try:
            with closing(self._http.send(built, stream=True)) as response:
                self._has_answered = True
                if not response.is_success:
                    response.read()
                    raise self._problem_in(response)
                yield response
        except httpx.RequestError as error:
            cause = self._redacted(str(error) or type(error).__name__).rstrip(".")
            if "[SSL" in cause and "EOF" not in cause:
                raise errors.UnavailableError(
                    f"No secure connection to {self.url}: {cause}. Check the URL's scheme; "
                    "for a private certificate authority, set SSL_CERT_FILE."
                ) from None
            raise PassingError(f"No answer from {self.url}: {cause}.") from None

    def request(
        self, method: str, path: str, deadline: float = math.inf, **request: Any
    ) -> httpx.Response:
        def attempt() -> httpx.Response:
            with self.open(method, path, **request) as response:
                response.read()
                return response

        return self.persist(attempt, deadline)

    def fetch(self, kind: type[Record], method: str, path: str, **request: Any) -> Record:
        return self.parse(kind, self.request(method, path, **request).content)

    def parse(self, kind: type[Record], document: bytes | dict[str, Any]) -> Record:
        try:
            if isinstance(document, bytes):
                return kind.model_validate_json(document)
            return kind.model_validate(document)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "body"
            raise errors.ProtocolError(
                f"The answer from {self.url} is not understood ({place}: {first['msg']}). "
                "Check that this is a Fusewright server, and that the client is as new as it."
            ) from None

    def persist(self, attempt: Callable[[], Value], deadline: float = math.inf) -> Value:
        """Try until it works, or has been failing for longer than the patience."""
        since, pause_s = None, _FIRST_PAUSE_S
        while True:
            try:
                return attempt()
            except PassingError as error:
                if since is None or error.made_headway:
                    since, pause_s = monotonic(), _FIRST_PAUSE_S
                left_s = min(since + self._patience_s(), deadline) - monotonic()
                if left_s <= error.retry_after_s:
                    raise _given_up(error, monotonic() - since) from None
                self.observer.retrying(error.detail)
                # Jitter, or all who lost the server together would come back together.
                sleep(min(max(error.retry_after_s, pause_s * random.uniform(1, 1.5)), left_s))
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _patience_s(self) -> float:
        if self._given_patience_s is not None:
            return self._given_patience_s
        return PATIENCE_S if self._has_answered else FIRST_CONTACT_S

    def _problem_in(self, response: httpx.Response) -> errors.FusewrightError:
        status, problem = response.status_code, {}
        with suppress(ValueError, TypeError):
            problem = dict(response.json())
        answered = f"{self.url} answered {status} {response.reason_phrase}"
        if response.is_redirect:
            place = self._redacted(response.headers.get("location", "elsewhere"))
            return errors.ProtocolError(
                f"{answered}, pointing to {place:.200}. Name the server by its final URL.",
                status=status,
            )
        # A proxy's error is a web page, which nobody wants to read in a log.
        detail = self._redacted(str(problem.get("detail") or f"{answered}."))
        code = problem["code"] if isinstance(problem.get("code"), str) else None
        if status in _PASSING_STATUSES:
            error = PassingError(detail, code, status)
            error.retry_after_s = _seconds_in(response.headers.get("retry-after", ""))
            return error
        if status == 401 and not self._key:
            detail = (
                f"{self.url} asks for a key. Set {KEY_VARIABLE}; "
                "the server's operator makes keys with `fusewright keys create NAME`."
            )
        if status == 404 and "detail" not in problem:
            detail += " Check that this is the URL of a Fusewright server."
        default = errors.RefusedError if status < 500 else errors.ServerError
        return _ERRORS.get(status, default)(detail, code, status)

    def _redacted(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text


def job_path(job_id: str, *rest: str) -> str:
    if not job_id.strip("."):
        raise errors.InputError(f"'{job_id}' is not the id of a job.")
    parts = (quote(part, safe="", errors="replace") for part in (job_id, *rest))
    return "/".join(["/v1/jobs", *parts])


def _given_up(error: PassingError, waited_s: float) -> errors.UnavailableError:
    advice = (
        f"It asks for a pause of {error.retry_after_s:.0f} s; try again later."
        if error.retry_after_s
        else "Check the URL, and that the server is running."
    )
    detail = f"{error.detail} Gave up after {waited_s:.0f} s. {advice}"
    return errors.UnavailableError(detail, error.code, error.status)


def _seconds_in(retry_after: str) -> float:
    """The header holds seconds or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    try:
        return max(parsedate_to_datetime(retry_after).timestamp() - time(), 0)
    except (ValueError, OverflowError):
        return 0
