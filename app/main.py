"""Assembles the application."""

import threading
from importlib import metadata

import anyio
from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry

from fusewright.app.access import READ
from fusewright.app.api import artifacts, health, jobs, keys, submissions, uploads, workers
from fusewright.app.draining import DrainBeforeClosing
from fusewright.app.guard import LocalOnly
from fusewright.app.openapi import add_schemas
from fusewright.app.problems import HANDLED, documented
from fusewright.app.rate_limit import RateLimit
from fusewright.app.traffic import RecordTraffic
from fusewright.app.waiting import Watcher
from fusewright.app.web.errors import answer_error
from fusewright.app.web.site import add_dashboard
from fusewright.store.backends import Backends
from fusewright.store.tables import UploadKind

_ANY_ROUTE = documented({422: "The request is not valid", "default": "Any other problem"})
_KEYED_ROUTE = documented(
    {401: "No key, or a wrong one", 403: "The key may not", 429: "The key is over a limit"}
)
_STORING_THREADS = 4


def create_app(backends: Backends, stopping: threading.Event, *, on_loopback: bool) -> FastAPI:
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
    app.state.on_loopback = on_loopback
    app.state.rate_limit = RateLimit(backends.settings)
    app.state.storing = anyio.CapacityLimiter(_STORING_THREADS)
    app.state.metrics = CollectorRegistry()
    app.state.watcher = Watcher(stopping)
    app.add_middleware(LocalOnly)
    app.add_middleware(DrainBeforeClosing)
    app.add_middleware(RecordTraffic, app.state.metrics)
    for kind in HANDLED:
        app.add_exception_handler(kind, answer_error)
    files = map(uploads.router_for, UploadKind)
    of_jobs = (submissions.router, jobs.router, artifacts.router)
    for router in (*of_jobs, *files, workers.router, keys.router):
        # So no route can forget to ask for a key. Those that need more than `read` say so.
        app.include_router(router, dependencies=[READ], responses=_KEYED_ROUTE)
    app.include_router(health.router)
    add_dashboard(app)
    add_schemas(app)
    return app
