"""What a new job is made of, and its way into the queue. Nothing here commits."""

import uuid
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from fusewright.optimizer.artifacts import FRONTIER
from fusewright.optimizer.comparison.options import check_comparison_options
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.options import Options, check_baseline_options, parse_options
from fusewright.store import artifacts, jobs, outbox
from fusewright.store.database import clock
from fusewright.store.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    QueueFullError,
)
from fusewright.store.roster import Roster
from fusewright.store.searching import folded
from fusewright.store.settings import Settings
from fusewright.store.tables import RELEASE_TARGET, Event, Job, Key, Status, Tag, Upload, Webhook
from fusewright.store.views import without_secrets


@dataclass(frozen=True)
class Submission:
    uploads: Mapping[str, Upload]
    """By role."""
    options: Options
    plan_sha256: str | None = None
    plan_name: str | None = None
    retry_of: str | None = None

    @classmethod
    def of(cls, job: Job) -> "Submission":
        options = parse_options(job.options)
        return cls(job.uploads, options, job.plan_sha256, job.plan_name, job.retry_of)

    def fingerprint(self) -> tuple[object, ...]:
        """Equal for submissions of the same bytes and options, however they were sent."""
        files = {role: upload.sha256 for role, upload in self.uploads.items()}
        return files, self.plan_sha256, self.options.model_dump(), self.retry_of


@dataclass(frozen=True)
class Sender:
    key_id: str | None = None
    idempotency_key: str | None = None

    @property
    def scoped_key(self) -> str | None:
        """Two pipelines with keys of their own may both count their builds from 1."""
        if self.key_id and self.idempotency_key:
            return f"{self.key_id} {self.idempotency_key}"
        return self.idempotency_key


def to_retry(job: Job, *, with_webhook: bool) -> Submission:
    if not job.status.is_final:
        raise ConflictError(f"The job is still {job.status}. Wait for it or cancel it first.")
    options = parse_options(job.options if with_webhook else without_secrets(job.options))
    return replace(Submission.of(job), options=options, retry_of=job.id)


def to_deliver(job: Job, point: int) -> Submission:
    """Another point of a job's frontier. A pipeline must not take it for a job of its own."""
    frontier = artifacts.find(job, FRONTIER)
    kept = {name: value for name, value in without_secrets(job.options).items() if name != "tags"}
    options = parse_options(kept | {"point": point})
    return Submission(job.uploads, options, frontier.sha256, frontier.name, retry_of=job.id)


def is_repeat(session: Session, sender: Sender) -> bool:
    return _earlier(session, sender) is not None


def check_room(session: Session, sender: Sender, settings: Settings) -> None:
    """Raises QueueFullError. A repeat needs no room."""
    if sender.key_id is None or is_repeat(session, sender):
        return
    queued = select(func.count()).where(Job.status == Status.QUEUED, Job.key_id == sender.key_id)
    if session.scalars(queued).one() >= settings.max_queued_jobs:
        raise QueueFullError(
            f"This key has as many jobs queued as it may ({settings.max_queued_jobs}). "
            "Wait for one to start, or cancel some."
        )


def check_options(
    session: Session, options: Options, roles: Container[str], settings: Settings
) -> None:
    """Against the roles of the job's files, and this service. Raises InvalidOptionsError."""
    if options.webhook:
        outbox.check_allowed(str(options.webhook), settings.webhook_hosts)
    if "candidate" in roles:
        check_comparison_options(options)
    else:
        check_baseline_options(options, has_baseline=bool(options.gate.baseline_job))
    if options.gate.baseline_job:
        baseline_of(session, options.gate.baseline_job)


def baseline_of(session: Session, job_id: str) -> Job:
    """It cannot be deleted until this transaction ends."""
    try:
        session.execute(select(Job.id).where(Job.id == job_id).with_for_update(read=True))
        job = jobs.get(session, job_id)
    except NotFoundError as error:
        raise InvalidOptionsError(f"The baseline_job is unknown. {error}") from None
    if state := job.without_a_model:
        raise InvalidOptionsError(
            f"The baseline_job {job.id} is {state}, so it has no model to time. "
            "Name an optimization that succeeded."
        )
    return job


def admit(
    session: Session, submission: Submission, sender: Sender, settings: Settings
) -> tuple[Job, bool]:
    """The job, and whether it is new. Raises IntegrityError if a twin request has just won."""
    if sender.key_id:
        # A key's submissions take turns from here, so that together they cannot pass its limit.
        session.execute(update(Key).where(Key.id == sender.key_id).values(name=Key.name))
    if earlier := _earlier(session, sender):
        if Submission.of(earlier).fingerprint() != submission.fingerprint():
            raise InvalidRequestError(
                f"This Idempotency-Key made the job {earlier.id}, with other files or options. "
                "Use a new key for a new job."
            )
        return earlier, False
    check_room(session, sender, settings)
    check_options(session, submission.options, submission.uploads, settings)
    return _create(session, submission, sender), True


def _earlier(session: Session, sender: Sender) -> Job | None:
    if sender.scoped_key is None:
        return None
    return session.scalar(select(Job).where(Job.idempotency_key == sender.scoped_key))


def _keywords(submission: Submission) -> str:
    options, files = submission.options, {k: v.name for k, v in submission.uploads.items()}
    # A comparison's title is "B against A".
    candidate = f"{files.pop('candidate')} against" if "candidate" in files else None
    return folded(options.name, options.version, candidate, *files.values(), *options.tags)


def _create(session: Session, submission: Submission, sender: Sender) -> Job:
    options, time = submission.options, clock(session)
    version = options.runtime_version
    job = Job(
        id=uuid.uuid4().hex,
        key_id=sender.key_id,
        idempotency_key=sender.scoped_key,
        retry_of=submission.retry_of,
        name=options.name,
        version=options.version,
        folded_name=folded(options.name),
        keywords=_keywords(submission),
        options=options.model_dump(mode="json", exclude_unset=True),
        target=RELEASE_TARGET + version if version else options.target,
        real_hardware=options.real_hardware or version is not None,
        baseline_id=options.gate.baseline_job,
        plan_sha256=submission.plan_sha256,
        plan_name=submission.plan_name,
        created_at=time,
        **{f"{role}_id": upload.id for role, upload in submission.uploads.items()},
    )
    roster = Roster.read(session)
    # Otherwise the sweeper sends the first wake-up, as soon as a worker can read it.
    job.woken_at = time if roster.serves(job) else None
    session.add(job)
    session.flush()
    session.add_all(Tag(job_id=job.id, tag=tag, created_at=time) for tag in set(options.tags))
    if options.webhook:
        session.add(Webhook(job_id=job.id, url=str(options.webhook), due_at=time))
    message = ". ".join(filter(None, ["Queued", roster.why_waiting(job)]))
    session.add(Event(job_id=job.id, status=job.status, progress=0.0, message=message))
    return jobs.get(session, job.id)
