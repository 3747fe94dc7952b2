"""How pages write times, links and jobs. Measurements are written by optimizer/text.py."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode, urlsplit

from markupsafe import Markup, escape

from fusewright.optimizer import text
from fusewright.optimizer.process.progress import time_left
from fusewright.optimizer.report import Fidelity, Gate, Summary
from fusewright.optimizer.reporting.render import figures
from fusewright.optimizer.reporting.render.options import dotted
from fusewright.store.history import Run
from fusewright.store.tables import RELEASE_TARGET, now
from fusewright.store.views import Job

_CODE = re.compile(r"`([^`]+)`")
# The first that was measured is taken for the task's.
_TASK_METRICS = (
    *("wer", "kl", "spectral_db", "rank_correlation"),
    *("box_f1", "mask_iou", "agreement", "cosine"),
)


def link(path: str, **parameters: object) -> str:
    """Blank parameters are left out, and a list repeats its name."""
    query = urlencode({name: value for name, value in parameters.items() if value}, doseq=True)
    return f"{path}?{query}" if query else path


def utc(time: datetime) -> str:
    time = time.astimezone(UTC)
    return f"{time.day} {time:%b %Y, %H:%M} UTC"


def ago(time: datetime) -> str:
    minutes = int((now() - time).total_seconds() // 60)
    if minutes < 1:
        return "just now"
    if minutes < 60:
        return f"{minutes} min ago"
    if minutes < 24 * 60:
        return f"{minutes // 60} h ago"
    if minutes < 14 * 24 * 60:
        return f"{text.count(minutes // (24 * 60), 'day')} ago"
    return utc(time).partition(",")[0]


def duration(seconds: float) -> str:
    if seconds < 3600:
        return text.duration(max(seconds, 0))
    return "{} h {} min".format(*divmod(int(seconds // 60), 60))


def run_time(job: Job) -> str | None:
    if job.started_at is None:
        return None
    return duration(((job.finished_at or now()) - job.started_at).total_seconds())


def share_done(job: Job) -> str:
    """Such as `40%, about 2 min left`."""
    elapsed_s = (now() - job.started_at).total_seconds() if job.started_at else 0
    left = time_left(job.progress, elapsed_s) if job.status == "running" else ""
    return ", ".join(filter(None, [f"{job.progress:.0%}", left]))


def prose(message: str) -> Markup:
    """A message of the service, with what it puts in backticks set as code."""
    lines = (escape(text.printable(line)) for line in message.splitlines())
    return Markup(_CODE.sub(r"<code>\1</code>", "<br>".join(lines)))


def target(route: str) -> str:
    """A release of ONNX Runtime is routed as a target of its own."""
    return route.replace(RELEASE_TARGET, "ONNX Runtime ")


def title(job: Job) -> str:
    if job.name and job.name.strip():
        return job.name
    return f"{job.candidate_name} against {job.model_name}" if job.candidate_id else job.model_name


def label(job: Job) -> str:
    """Tells a job from the others of its name."""
    point = job.options.get("point") and f"point {job.options['point']}"
    return " ".join(filter(None, [title(job), job.version, point, f"({job.id[:8]})"]))


def leading_metric(options: Mapping[str, Any], fidelity: Fidelity) -> str:
    """For a list. A job's row does not hold a task that was recognized, but its metrics tell."""
    if task := options.get("task"):
        return figures.own_metric(task, fidelity) or "sqnr_db"
    name = _task_metric(fidelity)
    return name if name in figures.OWN_METRICS and not fidelity.non_finite_outputs else "sqnr_db"


def fidelity_figure(options: Mapping[str, Any], fidelity: Fidelity) -> figures.Figure:
    """The leading metric over its name. An SQNR has the task's metric beside that."""
    name, other = leading_metric(options, fidelity), _task_metric(fidelity)
    detail = figures.metric_label(name)
    if name == "sqnr_db" and other:
        detail += f" · {figures.metric_label(other)} {figures.metric_figure(other, fidelity).value}"
    return figures.Figure(figures.metric_figure(name, fidelity).value, detail)


def _task_metric(fidelity: Fidelity) -> str | None:
    return next((name for name in _TASK_METRICS if name in fidelity.metrics), None)


def result_of(run: Run) -> tuple[Summary, Gate]:
    return Summary.model_validate(run.job.summary), Gate.model_validate(run.job.gate)


def shown_options(options: Mapping[str, Any]) -> dict[str, str]:
    """Without the labels, which a page's heading has."""
    shown = {}
    for path, value in dotted(options).items():
        if path == "webhook":
            # The rest of such a URL is often a secret.
            shown[path] = f"{urlsplit(value).hostname}/…"
        elif isinstance(value, float):
            shown[path] = f"{value:.12g}"
        elif path not in ("name", "version", "tags"):
            shown[path] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shown
