"""The client's methods."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from time import monotonic
from typing import Any, Self

import httpx

from fusewright.client import downloads, events, folders, submissions
from fusewright.client.connection import Connection, job_path
from fusewright.client.errors import JobFailedError
from fusewright.client.observer import Observer
from fusewright.client.records import Event, Job, Page
from fusewright.client.submissions import File, GivenOptions, Submission
from fusewright.optimizer.report import Report

_PAGE_SIZE = 100


class Client:
    """A Fusewright server. Every method raises a subclass of FusewrightError if it fails.

    `server` and `api_key` default to FUSEWRIGHT_SERVER and FUSEWRIGHT_API_KEY. `patience_s` is how
    long one outage may last: by default 300 s, or 10 s while the server has never answered.
    """

    def __init__(
        self,
        server: str | None = None,
        api_key: str | None = None,
        *,
        patience_s: float | None = None,
        observer: Observer | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        observer = observer or Observer()
        self._connection = Connection(server, api_key, patience_s, observer, transport)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @property
    def url(self) -> str:
        return self._connection.url

    def optimize(
        self,
        model: File,
        out: File | None = None,
        *,
        calibration: File | None = None,
        evaluation: File | None = None,
        plan: File | None = None,
        options: GivenOptions = None,
        idempotency_key: str | None = None,
        wait: bool = True,
        timeout_s: float | None = None,
    ) -> Job:
        """Submit a job, wait for it, and download its artifacts into `out`.

        Raises JobFailedError unless it succeeds. A failed gate is no error: see `Job.passed`.
        Without `wait`, it returns the job as soon as the server has accepted it.
        """
        files = {"model": model, "calibration": calibration, "evaluation": evaluation}
        submission = submissions.prepare(files, plan, options, idempotency_key)
        return self._run(submission, out, wait, timeout_s)

    def compare(
        self,
        a: File,
        b: File,
        out: File | None = None,
        *,
        evaluation: File | None = None,
        options: GivenOptions = None,
        idempotency_key: str | None = None,
        wait: bool = True,
        timeout_s: float | None = None,
    ) -> Job:
        """Judge model `b` against model `a`. In all else it is like `optimize`."""
        files = {"model": a, "candidate": b, "evaluation": evaluation}
        submission = submissions.prepare(files, None, options, idempotency_key)
        return self._run(submission, out, wait, timeout_s)

    def job(self, job_id: str) -> Job:
        return self._connection.fetch(Job, "GET", job_path(job_id))

    def jobs(
        self,
        *,
        status: Sequence[str] = (),
        name: str | None = None,
        version: str | None = None,
        tags: Sequence[str] = (),
        search: str | None = None,
    ) -> Iterator[Job]:
        """Newest first, with any of the statuses and all of the tags. Pages load as needed."""
        filters = {"status": status, "name": name, "version": version, "tag": tags, "q": search}
        query: dict[str, Any] = {key: value for key, value in filters.items() if value}
        query["limit"] = _PAGE_SIZE
        while True:
            page = self._connection.fetch(Page[Job], "GET", "/v1/jobs", params=query)
            yield from page.items
            if page.next is None:
                return
            query["cursor"] = page.next

    def events(
        self, job_id: str, *, after: int = 0, timeout_s: float | None = None
    ) -> Iterator[Event]:
        """Each event once, up to the job's last. Raises WaitTimeoutError."""
        return events.follow(self._connection, job_id, after, timeout_s)

    def wait(self, job_id: str, *, timeout_s: float | None = None) -> Job:
        """The job once it has ended, whichever way. Raises WaitTimeoutError."""
        for event in self.events(job_id, timeout_s=timeout_s):
            self._connection.observer.advanced(event)
        return self.job(job_id)

    def finish(
        self, job_id: str, out: File | None = None, *, timeout_s: float | None = None
    ) -> Job:
        """The rest of `optimize` or `compare`, for a job that was not waited for."""
        if out is not None:
            _make_way(Path(out), self.job(job_id).kind)
        return self._deliver(self.wait(job_id, timeout_s=timeout_s), out)

    def download(self, job: Job | str, out: File, names: Sequence[str] | None = None) -> list[Path]:
        """Without `names`: all but bundle.zip, in place of an earlier run's artifacts."""
        job = self.job(job) if isinstance(job, str) else job
        return downloads.download(self._connection, job, Path(out), names)

    def report(self, job_id: str) -> Report:
        return self._connection.fetch(Report, "GET", job_path(job_id, "report"))

    def logs(self, job_id: str) -> str:
        return self._connection.request("GET", job_path(job_id, "logs")).text

    def cancel(self, job_id: str, *, timeout_s: float = float("inf")) -> Job:
        """`timeout_s` shortens the patience, for a caller that is on its way out."""
        path, deadline = job_path(job_id, "cancel"), monotonic() + timeout_s
        return self._connection.fetch(Job, "POST", path, deadline=deadline)

    def retry(self, job_id: str, *, idempotency_key: str | None = None) -> Job:
        """A new job with the same files and options."""
        return submissions.retry(self._connection, job_id, submissions.checked_key(idempotency_key))

    def _run(
        self, submission: Submission, out: File | None, wait: bool, timeout_s: float | None
    ) -> Job:
        if out is not None:
            folders.check_folder(Path(out), submission.kind, submission.inputs)
            folders.refuse_replacing(Path(out), folders.names_of(submission.kind))
        job = submissions.send(self._connection, submission)
        if not wait:
            return job
        if out is not None:
            _make_way(Path(out), submission.kind, submission.plan.files if submission.plan else [])
        started = monotonic()
        job = self.wait(job.id, timeout_s=timeout_s)
        if again := submissions.repair(self._connection, submission, job):
            left_s = timeout_s and max(timeout_s - (monotonic() - started), 0)
            job = self.wait(again.id, timeout_s=left_s)
        return self._deliver(job, out)

    def _deliver(self, job: Job, out: File | None) -> Job:
        if job.status != "succeeded":
            raise JobFailedError(job)
        if out is not None:
            self.download(job, out)
        return job


def _make_way(out: Path, kind: str, kept: Sequence[Path] = ()) -> None:
    """Before the wait, so that a pipeline cannot publish an old junit.xml however this ends."""
    folders.check_folder(out, kind)
    with downloads.writing_into(out):
        folders.remove_artifacts(out, folders.earlier_artifacts(out, kind), but=kept)
