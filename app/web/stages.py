"""A job's events as a row of stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fusewright.optimizer.process.progress import Stage
from fusewright.store.tables import Event, Status, now
from fusewright.store.views import Job

_LABELS = {Stage.INTAKE: "Read"}
_OF_A_COMPARISON = (Stage.INTAKE, Stage.VERIFY, Stage.MEASURE, Stage.REPORT)

State = Literal["done", "current", "stopped", "skipped", "ahead"]


@dataclass(frozen=True)
class StageView:
    label: str
    state: State
    seconds: float | None


def stages_of(job: Job, events: Sequence[Event]) -> list[StageView]:
    order = _OF_A_COMPARISON if job.kind == "comparison" else tuple(Stage)
    spent = _time_spent(events)
    furthest = max((index for index, stage in enumerate(order) if stage in spent), default=0)

    def state(index: int, stage: Stage) -> State:
        if stage == job.stage and job.status != Status.SUCCEEDED:
            return "stopped" if job.status.is_final else "current"
        if stage in spent:
            return "done"
        return "skipped" if index < furthest or job.status == Status.SUCCEEDED else "ahead"

    return [
        StageView(_LABELS.get(stage, stage.capitalize()), state(index, stage), spent.get(stage))
        for index, stage in enumerate(order)
    ]


def _time_spent(events: Sequence[Event]) -> dict[Stage, float]:
    """In the last attempt alone."""
    spent: dict[Stage, float] = {}
    ends = [*(event.time for event in events[1:]), now()]
    for event, end in zip(events, ends, strict=False):
        if event.status == Status.QUEUED:
            spent.clear()
        elif event.status == Status.RUNNING and event.stage:
            spent[event.stage] = spent.get(event.stage, 0) + (end - event.time).total_seconds()
    return spent
