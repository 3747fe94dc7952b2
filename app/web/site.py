"""Adds the dashboard to the application."""

from fastapi import Depends, FastAPI

from fusewright.app.access import SUBMIT
from fusewright.app.web import assets, errors, login, script_routes
from fusewright.app.web.example import Example
from fusewright.app.web.pages import compare, files, history, job, job_list, keys, new_job, workers

_PAGES = (job_list, job, new_job, compare, history, files, workers, keys)


def add_dashboard(app: FastAPI) -> None:
    app.state.example = Example()
    as_page, reader = Depends(errors.mark_as_page), Depends(errors.admit_reader)
    # So no page can forget to ask for a key. Those that need more than `read` say so.
    for page in _PAGES:
        app.include_router(page.router, dependencies=[as_page, reader], include_in_schema=False)
    app.include_router(login.router, dependencies=[as_page], include_in_schema=False)
    app.include_router(script_routes.router, dependencies=[SUBMIT], include_in_schema=False)
    app.include_router(assets.router, include_in_schema=False)
