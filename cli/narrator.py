"""Tells the user what the client is doing."""

from datetime import datetime
from time import monotonic

from fusewright.cli.progress import open_display
from fusewright.client import Event, Job, Observer
from fusewright.client.observer import Direction
from fusewright.optimizer.process.progress import time_left
from fusewright.optimizer.text import file_size

# How often a transfer is mentioned, on a terminal and in a log.
_REDRAW_S, _LOG_S = 0.1, 10
_REPEAT_S = 30


class Narrator(Observer):
    def __init__(self) -> None:
        self.job_id: str | None = None
        """Of the job that is being followed."""
        self.has_ended = False
        self.server: str | None = None
        """Its URL, which is also that of the dashboard."""
        self._display = open_display()
        self._transfer_shown_at = monotonic()
        self._reason, self._reason_said_at = "", 0.0
        self._started_at: datetime | None = None

    def close(self) -> None:
        self._display.close()

    def transferred(self, direction: Direction, name: str, done: int, size: int) -> None:
        interval_s = _REDRAW_S if self._display.can_redraw else _LOG_S
        if done == size or monotonic() - self._transfer_shown_at >= interval_s:
            self._transfer_shown_at = monotonic()
            amount = file_size(size) if done == size else f"{file_size(done)} of {file_size(size)}"
            self._display.show(direction, done / max(size, 1), f"{name}, {amount}")

    def skipped(self, name: str) -> None:
        self._display.show("upload", 1, f"{name} is on the server already")

    def accepted(self, job: Job) -> None:
        self.job_id, self.has_ended = job.id, False
        self._display.say(f"Job {job.id}")
        if self.server:
            self._display.say(f"Dashboard: {self.server}/jobs/{job.id}")

    def advanced(self, event: Event) -> None:
        self.has_ended = event.is_final
        stage = event.stage if event.status == "running" and event.stage else event.status
        self._started_at = (self._started_at or event.time) if event.status == "running" else None
        elapsed_s = (event.time - self._started_at).total_seconds() if self._started_at else 0
        left = time_left(event.progress, elapsed_s) if elapsed_s else ""
        # The last event repeats the verdict or the error, which is printed next.
        self._display.show(stage, event.progress, None if event.is_final else event.message, left)
        self._transfer_shown_at = monotonic()

    def retrying(self, reason: str) -> None:
        if reason != self._reason or monotonic() - self._reason_said_at >= _REPEAT_S:
            self._reason, self._reason_said_at = reason, monotonic()
            self._display.say(f"{reason} Trying again.")
