"""Counts for the metrics. They are in the database, so that any API process can tell them all."""

import bisect
from collections import defaultdict
from collections.abc import Mapping
from enum import StrEnum

from sqlalchemy import select
from sqlalchemy.orm import Session

from fusewright.optimizer.process.progress import Stage
from fusewright.store.database import insert_into
from fusewright.store.tables import Counter

STAGE_BUCKETS_S = (0.25, 1.0, 5.0, 15.0, 60.0, 180.0, 600.0, 1800.0, float("inf"))


class Counted(StrEnum):
    ENDINGS = "endings"  # by status
    FAILURES = "failures"  # by error code
    RESTARTS = "restarts"  # by reason
    STAGE_SECONDS = "stage_seconds"  # by stage
    STAGE_RUNS = "stage_runs"  # by `bucket_label`
    WEBHOOK_ATTEMPTS = "webhook_attempts"  # by the status that followed


def add(session: Session, counted: Counted, label: str, amount: float = 1) -> None:
    row = insert_into(session, Counter).values(name=counted, label=label, value=amount)
    session.execute(
        row.on_conflict_do_update(
            index_elements=["name", "label"], set_={"value": Counter.value + amount}
        )
    )


def add_stage_times(session: Session, seconds_by_stage: Mapping[Stage, float]) -> None:
    for stage, seconds in sorted(seconds_by_stage.items()):
        bound = STAGE_BUCKETS_S[bisect.bisect_left(STAGE_BUCKETS_S, seconds)]
        add(session, Counted.STAGE_SECONDS, stage, seconds)
        add(session, Counted.STAGE_RUNS, bucket_label(stage, bound))


def bucket_label(stage: Stage, bound_s: float) -> str:
    return f"{stage} {bound_s}"


def every(session: Session) -> defaultdict[tuple[str, str], float]:
    rows = session.scalars(select(Counter))
    return defaultdict(float, {(row.name, row.label): row.value for row in rows})
