"""One attempt at a job, from the claim to the final write."""

import os
import socket
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import structlog

from optimizer.artifacts import PLAN, REPORT_JSON
from optimizer.child import Failed, Request, Succeeded
from optimizer.errors import ErrorCode
from optimizer.report import Report
from store import artifacts, jobs, leases
from store.backends import Backends
from store.errors import StoreError, noticing_full_disk
from store.tables import Artifact, Job
from worker.heartbeat import Heartbeat
from worker.scratch import Scratch, scratch_for
from worker.supervisor import CHILD_COMMAND, supervise

log = structlog.get_logger()


@dataclass(frozen=True)
class _Delivery:
    report: Report
    artifacts: list[Artifact]


@dataclass(frozen=True)
class Runner:
    backends: Backends
    stopping: threading.Event
    command: Sequence[str] = CHILD_COMMAND

    def run(self, job_id: str) -> None:
        """Run this job or, if it is not queued, the oldest one that is.

        A long wait piles up wake-ups for one job, and the next job must not queue behind those.
        If the database fails in here, the lease runs out and the job is tried again.
        """
        if self.stopping.is_set():
            return
        worker = f"{socket.gethostname()}:{os.getpid()}"
        database, lease_s = self.backends.database, self.backends.settings.lease_s
        with database.transaction() as session:
            lease = leases.claim(session, job_id, worker, lease_s)
            lease = lease or leases.claim_oldest(session, worker, lease_s)
            if lease is None:
                return
            job = jobs.get(session, lease.job_id)
        with structlog.contextvars.bound_contextvars(job=job.id):
            log.info("Job started", attempt=job.attempts)
            with Heartbeat(database, lease, lease_s) as heartbeat:
                try:
                    ending = self._attempt(job, lease, heartbeat)
                except Exception as error:
                    log.exception("The worker could not run the job")
                    ending = _describe(error)
            self._record(lease, ending)

    def _attempt(
        self, job: Job, lease: leases.Lease, heartbeat: Heartbeat
    ) -> _Delivery | Failed | None:
        settings = self.backends.settings
        with noticing_full_disk(), scratch_for(settings.scratch_dir, lease) as scratch:
            ending = supervise(
                self._prepare(job, scratch),
                scratch,
                heartbeat,
                timeout_s=settings.job_timeout_s,
                should_stop=lambda: heartbeat.lost.is_set() or self.stopping.is_set(),
                command=self.command,
            )
            if not isinstance(ending, Succeeded):
                return ending
            report = Report.model_validate_json((scratch.out / REPORT_JSON).read_bytes())
            return _Delivery(report, artifacts.save(self.backends.blobs, job.id, scratch.out))

    def _prepare(self, job: Job, scratch: Scratch) -> Request:
        def fetch(role: str, name: str, sha256: str) -> Path:
            path = scratch.input_path(role, name)
            self.backends.blobs.download(sha256, path)
            return path

        uploads = {"model": job.model, "calibration": job.calibration, "evaluation": job.evaluation}
        files = {role: fetch(role, f.name, f.sha256) for role, f in uploads.items() if f}
        if job.plan_sha256:
            files["plan"] = fetch("plan", job.plan_name or PLAN, job.plan_sha256)
        return Request(
            **files,
            out=scratch.out,
            # A webhook's URL often holds a secret.
            options={key: value for key, value in job.options.items() if key != "webhook"},
            memory_mb=self.backends.settings.job_memory_mb,
            parent_pid=os.getpid(),
        )

    def _record(self, lease: leases.Lease, ending: _Delivery | Failed | None) -> None:
        with self.backends.database.transaction() as session:
            if isinstance(ending, _Delivery):
                held = leases.succeed(session, lease, ending.report, ending.artifacts)
                outcome = "succeeded"
            elif isinstance(ending, Failed):
                held = leases.fail(session, lease, ending.code, ending.message)
                outcome = f"failed ({ending.code})"
            else:
                held = leases.hand_back(session, lease)
                outcome = "handed back"
        log.info(
            f"Job {outcome}" if held else "Job dropped: it was cancelled, or its lease ran out"
        )


def _describe(error: Exception) -> Failed:
    """Other errors' text may hold paths and addresses, which are the operator's to read."""
    if isinstance(error, StoreError):
        message = str(error)
    else:
        message = (
            f"The worker could not run the job ({type(error).__name__}). "
            "Its log has the cause; retry the job once that is fixed."
        )
    return Failed(code=ErrorCode.INTERNAL, message=message)
