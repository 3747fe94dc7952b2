"""Every refusal and failure is an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPMethod, HTTPStatus
from typing import Any, ClassVar

import structlog
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.routing import Match, Mount

from fusewright.optimizer.complaints import complaint
from fusewright.optimizer.errors import BadInputError, ErrorCode
from fusewright.store import errors as store_errors
from fusewright.store.logs import cause_of

MEDIA_TYPE = "application/problem+json"

log = structlog.get_logger()


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The cause, and the fix")
    code: ErrorCode | None = Field(None, description="As in a job's `error`, where one applies")


class ApiError(Exception):
    status: ClassVar[HTTPStatus]
    code: ClassVar[ErrorCode | None] = None

    def __init__(self, detail: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(detail)
        self.headers = headers


class MalformedBodyError(ApiError):
    status = HTTPStatus.BAD_REQUEST


class UnauthorizedError(ApiError):
    status = HTTPStatus.UNAUTHORIZED

    def __init__(self, detail: str) -> None:
        super().__init__(detail, {"WWW-Authenticate": "Bearer"})


class ForbiddenError(ApiError):
    status = HTTPStatus.FORBIDDEN


class TooLargeError(ApiError):
    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    code = ErrorCode.LIMIT_EXCEEDED


class NotAFormError(ApiError):
    status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE


class UnsatisfiableRangeError(ApiError):
    status = HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE


class InvalidFormError(ApiError):
    status = HTTPStatus.UNPROCESSABLE_ENTITY


class TooManyRequestsError(ApiError):
    status = HTTPStatus.TOO_MANY_REQUESTS
    code = ErrorCode.LIMIT_EXCEEDED


class NotReadyError(ApiError):
    status = HTTPStatus.SERVICE_UNAVAILABLE


_STORE_STATUSES = {
    store_errors.NotFoundError: HTTPStatus.NOT_FOUND,
    store_errors.ConflictError: HTTPStatus.CONFLICT,
    store_errors.InvalidRequestError: HTTPStatus.UNPROCESSABLE_ENTITY,
    store_errors.DiskFullError: HTTPStatus.INSUFFICIENT_STORAGE,
}


# What `problem_for` answers. A handler for `Exception` alone would have each logged as a fault.
HANDLED = (
    *(ApiError, BadInputError, store_errors.StoreError),
    *(RequestValidationError, HTTPException, ClientDisconnect, Exception),
)


def problem(
    status: int,
    detail: str,
    code: ErrorCode | None = None,
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    # A detail may quote the request, whose JSON can spell characters that UTF-8 cannot.
    detail = detail.encode(errors="replace").decode()
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, code=code)
    return JSONResponse(body.model_dump(exclude_none=True), status, headers, MEDIA_TYPE)


def problem_for(request: Request, error: Exception) -> JSONResponse:
    match error:
        case ApiError():
            return problem(error.status, str(error), error.code, error.headers)
        case BadInputError():
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, str(error), error.code)
        case store_errors.QueueFullError():
            status, code = HTTPStatus.TOO_MANY_REQUESTS, ErrorCode.LIMIT_EXCEEDED
            return problem(status, str(error), code, {"Retry-After": "30"})
        case store_errors.UnavailableError() | store_errors.CollectedError():
            log.error("A request met an outage", error=cause_of(error))
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, str(error), headers={"Retry-After": "5"})
        case store_errors.StoreError() if type(error) in _STORE_STATUSES:
            return problem(_STORE_STATUSES[type(error)], str(error))
        case store_errors.StoreError():
            log.error("The store failed", error=str(error))
            return problem(HTTPStatus.INTERNAL_SERVER_ERROR, str(error), ErrorCode.INTERNAL)
        case RequestValidationError():
            detail = " ".join(map(_complaint, error.errors()))
            return problem(HTTPStatus.UNPROCESSABLE_ENTITY, detail)
        case HTTPException():
            return _routing_problem(request, error)
        case ClientDisconnect():
            return problem(HTTPStatus.BAD_REQUEST, "The request was cut short.")
    detail = "The server hit a fault of its own. Its log has the cause."
    return problem(HTTPStatus.INTERNAL_SERVER_ERROR, detail, ErrorCode.INTERNAL)


def documented(descriptions: Mapping[int | str, str]) -> dict[int | str, dict[str, Any]]:
    """The `responses` of a route, by status."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {key: {"description": text, "content": content} for key, text in descriptions.items()}


def _complaint(error: Mapping[str, Any]) -> str:
    place, name = error["loc"][:2]
    if error["type"] == "extra_forbidden":
        return f"Unknown {place} parameter '{name:.80}'; /docs lists the known ones."
    return f"Invalid {place} parameter '{name}': {complaint(error)}."


def _routing_problem(request: Request, error: HTTPException) -> JSONResponse:
    path, status = f"{request.url.path:.200}", error.status_code
    if status == HTTPStatus.NOT_FOUND:
        return problem(status, f"There is nothing at {path}. /docs lists the routes.")
    if status == HTTPStatus.METHOD_NOT_ALLOWED:
        # Starlette names the methods of only the first route with this path.
        allowed = ", ".join(method for method in HTTPMethod if _takes(request, method))
        detail = f"{path} does not take {request.method}. /docs lists the routes."
        return problem(status, detail, headers={"Allow": allowed} if allowed else error.headers)
    return problem(status, error.detail, headers=error.headers)


def _takes(request: Request, method: str) -> bool:
    scope = {"type": "http", "path": request.scope["path"], "method": method}
    routes = (route for route in request.app.routes if not isinstance(route, Mount))
    return any(route.matches(dict(scope))[0] == Match.FULL for route in routes)
