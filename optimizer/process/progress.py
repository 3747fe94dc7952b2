"""How far a run has come."""

from collections.abc import Callable
from enum import StrEnum

from pydantic import BaseModel, Field

from fusewright.optimizer.process.timing_lock import TIMING_LOCK


class Stage(StrEnum):
    INTAKE = "intake"
    FUSE = "fuse"
    CALIBRATE = "calibrate"
    QUANTIZE = "quantize"
    LOWER = "lower"
    VERIFY = "verify"
    MEASURE = "measure"
    REPORT = "report"


class Progress(BaseModel, frozen=True):
    stage: Stage
    progress: float = Field(ge=0, le=1, description="Of the whole run; it never goes back")
    message: str | None = Field(None, description="A line for the log")


ProgressCallback = Callable[[Progress], None]

# The share of a typical run that is over when each stage ends.
_STAGE_ENDS = {
    Stage.INTAKE: 0.04,
    Stage.FUSE: 0.11,
    Stage.CALIBRATE: 0.27,
    Stage.QUANTIZE: 0.55,
    Stage.LOWER: 0.64,
    Stage.VERIFY: 0.69,
    Stage.MEASURE: 0.98,
    Stage.REPORT: 1.0,
}
# Before this, the pace says too little.
_ENOUGH_TO_TELL = 0.1


def time_left(progress: float, elapsed_s: float) -> str:
    """At the pace so far, in round figures. Empty while that cannot tell."""
    if not _ENOUGH_TO_TELL <= progress < 1:
        return ""
    seconds = elapsed_s * (1 - progress) / progress
    if seconds < 90:
        return f"about {max(5 * round(seconds / 5), 5)} s left"
    return f"about {round(seconds / 60)} min left"


class Tracker:
    """Turns a position within a stage into progress of the whole run."""

    def __init__(self, callback: ProgressCallback | None = None) -> None:
        self._callback = callback
        self._stage = Stage.INTAKE
        self._stage_start = 0.0
        self._reached = 0.0

    def start(self, stage: Stage, message: str) -> None:
        earlier = list(Stage)[: list(Stage).index(stage)]
        self._stage = stage
        self._stage_start = _STAGE_ENDS[earlier[-1]] if earlier else 0.0
        self.advance(0.0, message)

    def advance(self, share: float, message: str | None = None) -> None:
        """Say that `share` of the current stage is done."""
        TIMING_LOCK.wait()
        span = _STAGE_ENDS[self._stage] - self._stage_start
        self._report(self._stage_start + min(share, 1.0) * span, message)

    def _report(self, progress: float, message: str | None) -> None:
        self._reached = max(self._reached, progress)
        if self._callback:
            reached = round(self._reached, 3)
            self._callback(Progress(stage=self._stage, progress=reached, message=message))

    def within(self, start: float, end: float, label: str) -> "Tracker":
        """For one part of a model, whose stages all fall in this span of the whole run."""

        def relay(step: Progress) -> None:
            self._stage = step.stage
            self._report(
                start + (end - start) * step.progress, step.message and f"{label}: {step.message}"
            )

        return Tracker(relay)

    def log(self, message: str) -> None:
        self.advance(0.0, message)
