"""A page that is refused, or fails, answers with a page. The API keeps its problem documents."""

from http import HTTPStatus

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from fusewright.app.access import Reader
from fusewright.app.problems import Problem, problem_for
from fusewright.app.web.rendering import render
from fusewright.app.web.wording import link

_HEADINGS = {
    403: "Not allowed",
    404: "Not found",
    422: "That request is not valid",
    429: "Too many requests",
    500: "Something went wrong",
    503: "The service is unavailable",
}


async def mark_as_page(request: Request) -> None:
    request.state.is_page = True


async def admit_reader(request: Request, caller: Reader) -> None:
    """Every page shows who is calling, an error page too."""
    request.state.caller = caller


def answer_error(request: Request, error: Exception) -> Response:
    answer = problem_for(request, error)
    if not _is_for_a_page(request, answer.status_code):
        return answer
    if answer.status_code == HTTPStatus.UNAUTHORIZED:
        here = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(link("/login", next=here if here != "/" else None), 303)
    problem = Problem.model_validate_json(bytes(answer.body))
    return render(
        request,
        "error.html",
        status=problem.status,
        headers={k: v for k, v in answer.headers.items() if k in ("allow", "retry-after")},
        heading=_HEADINGS.get(problem.status, problem.title),
        problem=problem,
    )


def _is_for_a_page(request: Request, status: int) -> bool:
    if getattr(request.state, "is_page", False):
        return True
    is_astray = status in (404, 405) and not request.url.path.startswith("/v1")
    return is_astray and "text/html" in request.headers.get("accept", "")
