"""One attempt at a job, from the claim to the final write."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import structlog
from sqlalchemy.orm import Session

from fusewright.optimizer.artifacts import REPORT_JSON
from fusewright.optimizer.errors import BadInputError, ErrorCode
from fusewright.optimizer.process.child import Failed, Succeeded
from fusewright.optimizer.report import Report
from fusewright.store import artifacts, counters, jobs, leases
from fusewright.store.backends import Backends
from fusewright.store.errors import StoreError, UnavailableError, noticing_full_disk
from fusewright.store.logs import cause_of
from fusewright.store.tables import Artifact, Job
from fusewright.store.workers import Profile
from fusewright.worker.heartbeat import Heartbeat
from fusewright.worker.inputs import prepare
from fusewright.worker.scratch import scratch_for
from fusewright.worker.supervisor import CHILD_COMMAND, supervise

Value = TypeVar("Value")

_PAUSE_S = 1

log = structlog.get_logger()


@dataclass(frozen=True)
class _Delivery:
    report: Report
    artifacts: list[Artifact]


# None if the attempt was stopped.
_Ending = _Delivery | Failed | None


class _StoppedError(Exception):
    pass


@dataclass(frozen=True)
class JobRunner:
    backends: Backends
    profile: Profile
    stopping: threading.Event
    command: Sequence[str] = CHILD_COMMAND

    def run_next(self) -> bool:
        """Run the oldest job that is queued for this worker. Says whether there was one.

        If this raises StoreError, the lease runs out and the job is tried again.
        """
        if self.stopping.is_set():
            return False
        # A worker that cannot reach the files leaves the jobs to one that can.
        self.backends.check_blobs()
        database, lease_s = self.backends.database, self.backends.settings.lease_s
        with database.transaction() as session:
            lease = leases.claim_oldest(session, self.profile.id, self.profile.targets, lease_s)
            if lease is None:
                return False
            job = jobs.get(session, lease.job_id)
        with structlog.contextvars.bound_contextvars(job=job.id):
            log.info("Job started", attempt=job.attempts)
            with Heartbeat(database, lease, lease_s) as heartbeat:
                ending = self._attempt(job, lease, heartbeat)
            try:
                self._retrying(lambda: self._record(job, lease, heartbeat, ending))
            except UnavailableError:
                raise
            except Exception as error:
                log.exception("The worker could not record the result")
                self._record(job, lease, heartbeat, _describe(error))
        return True

    def _attempt(self, job: Job, lease: leases.Lease, heartbeat: Heartbeat) -> _Ending:
        backends, settings = self.backends, self.backends.settings

        def should_stop() -> bool:
            return heartbeat.lost.is_set() or self.stopping.is_set()

        def check() -> None:
            if should_stop():
                raise _StoppedError

        try:
            with noticing_full_disk(), scratch_for(settings.scratch_dir, lease) as scratch:
                ending = supervise(
                    self._retrying(lambda: prepare(backends, job, scratch, check), check),
                    scratch,
                    heartbeat,
                    timeout_s=settings.job_timeout_s,
                    should_stop=should_stop,
                    command=self.command,
                )
                if not isinstance(ending, Succeeded):
                    return ending
                report = Report.model_validate_json((scratch.out / REPORT_JSON).read_bytes())
                save = partial(artifacts.save, backends, job.id, scratch.out, report.files)
                return _Delivery(report, self._retrying(save, check))
        except Exception as error:
            if should_stop():
                return None
            log.exception("The worker could not run the job")
            return _describe(error)

    def _retrying(
        self, step: Callable[[], Value], check: Callable[[], None] = lambda: None
    ) -> Value:
        """Sit out an outage of the database or the blob store, for as long as a job may take."""
        deadline, has_warned = time.monotonic() + self.backends.settings.job_timeout_s, False
        while True:
            try:
                return step()
            except UnavailableError as error:
                if not has_warned:
                    log.warning(str(error).partition(".")[0], error=cause_of(error))
                has_warned = True
                if self.stopping.wait(_PAUSE_S) or time.monotonic() > deadline:
                    raise
                check()

    def _record(self, job: Job, lease: leases.Lease, heartbeat: Heartbeat, ending: _Ending) -> None:
        if reserve := self.backends.database.reserve:
            reserve.draw_if_full()  # Or a job that met a full disk could not even fail.
        heartbeat.beat()
        with self.backends.database.transaction() as session:
            held, outcome = self._write(session, job, lease, ending)
            if held and ending is not None:
                counters.add_stage_times(session, heartbeat.stage_seconds)
        if not held:
            log.info("Job dropped: it was cancelled, or its lease ran out")
        elif isinstance(ending, Failed):
            log.info(f"Job {outcome}", code=ending.code.value)
        else:
            log.info(f"Job {outcome}")

    def _write(
        self, session: Session, job: Job, lease: leases.Lease, ending: _Ending
    ) -> tuple[bool, str]:
        if ending is None:
            return leases.hand_back(session, lease), "handed back"
        if isinstance(ending, _Delivery):
            return leases.succeed(session, lease, ending.report, ending.artifacts), "succeeded"
        # A crash may have come from outside. Any other failure would only happen again.
        if ending.code == ErrorCode.CRASHED and job.attempts < self.backends.settings.max_attempts:
            cause = ending.message.partition(". ")[0]
            return leases.try_again(session, lease, f"{cause}."), "queued again"
        return leases.fail(session, lease, ending.code, ending.message), "failed"


def _describe(error: Exception) -> Failed:
    """Other errors' text may hold paths and addresses, which are the operator's to read."""
    if isinstance(error, BadInputError):
        return Failed(code=error.code, message=str(error))
    if isinstance(error, StoreError):
        return Failed(code=ErrorCode.INTERNAL, message=str(error))
    return Failed(
        code=ErrorCode.INTERNAL,
        message=f"The worker could not run the job ({type(error).__name__}). "
        "Its log has the cause; retry the job once that is fixed.",
    )
