"""A server's jobs as plain lines, which grep and cut can read."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from fusewright.client import Event, Job
from fusewright.optimizer.reporting.render.checks import LOUD, what_would_settle
from fusewright.optimizer.text import TIMES, printable, shorten

_HEADINGS = ("ID", "STATUS", "GATE", "SPEED-UP", "CREATED (UTC)", "MODEL")
_NAME_CHARACTERS = 60


def table_of(jobs: Sequence[Job]) -> list[str]:
    rows = [_HEADINGS, *(tuple(map(printable, _row(job))) for job in jobs)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def facts_of(job: Job) -> list[str]:
    progress = f", {job.progress:.0%}, {job.stage or 'starting'}" if job.status == "running" else ""
    facts = {
        "Job": job.id,
        "Status": job.status + progress,
        "Waiting": job.waiting_reason,
        "Error": job.error and f"{job.error.code}: {job.error.message}",
        "Gate": gate_of(job),
        "Model": _files(job),
        "Name": job.name,
        "Version": job.version,
        "Tags": ", ".join(job.tags),
        "Retry of": job.retry_of,
        "Created": _time(job.created_at),
        "Started": _time(job.started_at),
        "Ended": _time(job.finished_at),
        "Files": ", ".join(artifact.name for artifact in job.artifacts),
    }
    return [f"{label:<9} {printable(fact)}" for label, fact in facts.items() if fact]


def gate_of(job: Job) -> str | None:
    if job.gate is None:
        return None
    remedy = f": {what_would_settle(job.gate)}" if job.gate.verdict == "inconclusive" else ""
    return LOUD[job.gate.verdict] + remedy


def log_lines(events: Iterable[Event]) -> Iterator[str]:
    """As the server writes its log."""
    for event in events:
        if event.message is not None:
            place = event.status if event.is_final or event.stage is None else event.stage
            time = f"{event.time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
            yield printable(f"{time} {place:<9} {event.message}")


def shown_lines(text: str) -> list[str]:
    """A log quotes names from the model, which must not act on the terminal."""
    return [printable(line) for line in text.removesuffix("\n").split("\n")]


def _row(job: Job) -> tuple[str, ...]:
    speedup = job.summary and job.summary.speedup
    name = " ".join(filter(None, [job.name or _files(job), job.version]))
    return (
        job.id,
        job.status,
        "-" if job.gate is None else LOUD[job.gate.verdict],
        TIMES.show(speedup) if speedup else "-",
        f"{job.created_at.astimezone(UTC):%Y-%m-%d %H:%M}",
        shorten(name, _NAME_CHARACTERS),
    )


def _files(job: Job) -> str:
    return " against ".join(filter(None, [job.candidate_name, job.model_name]))


def _time(time: datetime | None) -> str | None:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if time else None
