"""Assembles the application."""

import threading
from importlib import metadata

from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastapi_offline import FastAPIOffline

from app.api import artifacts, health, jobs, uploads
from app.draining import DrainBeforeClosing
from app.guard import LocalOnly
from app.openapi import add_schemas
from app.problems import answer_errors_with_problems, documented
from store.backends import Backends
from store.tables import UploadKind

_ANY_ROUTE = documented({422: "The request is not valid", "default": "Any other problem"})


def create_app(backends: Backends, stopping: threading.Event) -> FastAPI:
    """Once `stopping` is set, requests that wait for a job answer at once."""
    app = FastAPIOffline(
        title="Fusewright",
        summary="The fastest version of an ONNX model that meets your accuracy budget.",
        version=metadata.version("fusewright"),
        # ReDoc loads its logo from the web, and Swagger UI would send the spec to a validator.
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        responses=_ANY_ROUTE,
    )
    app.state.backends = backends
    app.state.stopping = stopping
    app.add_middleware(LocalOnly)
    app.add_middleware(DrainBeforeClosing)
    answer_errors_with_problems(app)
    for router in (jobs.router, artifacts.router, *map(uploads.router_for, UploadKind)):
        app.include_router(router)
    app.include_router(health.router)
    app.add_api_route("/", _open_docs, include_in_schema=False)
    add_schemas(app)
    return app


async def _open_docs() -> RedirectResponse:
    return RedirectResponse("/docs")
