"""One line in the log and one observation in the metrics for each request."""

import time
from http import HTTPMethod

import structlog
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300)
# Asked every few seconds, and of interest only when they fail.
_PROBES = ("/healthz", "/readyz", "/metrics")

log = structlog.get_logger()


class RecordTraffic:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        ProcessCollector(registry=registry)
        self._seconds = Histogram(
            "fusewright_http_request_seconds",
            "Until the answer began, in this process",
            ["method", "route", "status"],
            buckets=_BUCKETS_S,
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, has_answered = time.perf_counter(), False

        async def recording_send(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered = True
                self._record(scope, int(message["status"]), time.perf_counter() - started)
            await send(message)

        try:
            await self._app(scope, receive, recording_send)
        except Exception:
            if scope["type"] == "http" and not has_answered:
                self._record(scope, 500, time.perf_counter() - started)
            raise

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels take only values of ours, or a client could make any number of series.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = getattr(scope.get("route"), "path", "other")
        self._seconds.labels(method, route, status).observe(seconds)
        if route not in _PROBES or status >= 400:
            about = {
                "job": scope.get("path_params", {}).get("job_id"),
                "key": scope.get("state", {}).get("key_id"),
            }
            log.info(
                "Request",
                method=method,
                path=scope["path"][:200],
                status=status,
                ms=round(1e3 * seconds),
                **{name: value[:80] for name, value in about.items() if value},
            )
