"""A job as the API and webhooks show it. A released field keeps its name and its meaning."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import select
from sqlalchemy.orm import Session, raiseload

from fusewright.optimizer.errors import ErrorCode
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.report import Gate, Summary
from fusewright.store import jobs, tables
from fusewright.store.roster import Roster
from fusewright.store.tables import Status, WebhookStatus

# An artifact's name, size and SHA-256.
_File = tuple[str, int, str]


class View(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Artifact(View):
    name: str
    size: int
    sha256: str
    url: str = Field(description="A path on this server")


class JobError(View):
    code: ErrorCode
    message: str


class Webhook(View):
    status: WebhookStatus
    attempts: int
    last_error: str | None


class Job(View):
    id: str
    kind: Literal["optimization", "comparison"]
    status: Status
    stage: Stage | None = Field(description="The last one that was reached")
    progress: float = Field(ge=0, le=1)
    waiting_reason: str | None = Field(
        None, description="Why no worker can take a queued job. Null if it only waits its turn"
    )
    error: JobError | None
    verdict: str | None = Field(description="The result in one sentence")
    summary: Summary | None
    gate: Gate | None = Field(description="A job whose gate failed has still succeeded")
    artifacts: list[Artifact]
    name: str | None
    version: str | None
    tags: list[str]
    options: dict[str, Any] = Field(
        description="As given. Only a key that may manage the job gets its `webhook`"
    )
    model_name: str = Field(description="The uploaded file's name")
    model_id: str
    candidate_name: str | None = Field(description="In a comparison, the model that is judged")
    candidate_id: str | None
    calibration_id: str | None
    evaluation_id: str | None
    retry_of: str | None
    submitted_by: str | None = Field(description="The name of the key")
    key_id: str | None = Field(None, exclude=True)
    worker: str | None = Field(description="The one that runs it, or that ended it")
    webhook: Webhook | None
    attempts: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, job: tables.Job, roster: Roster | None = None) -> Self:
        """Without a roster, it does not say why it waits."""
        return cls._of(job, [(x.name, x.size, x.sha256) for x in job.artifacts], roster)

    @classmethod
    def page(cls, session: Session, query: jobs.JobQuery) -> tuple[list[Self], str | None]:
        """With the next page's cursor. As objects, the artifacts would take half of the time."""
        found, file = jobs.search(session, query, raiseload(tables.Job.artifacts)), tables.Artifact
        files: dict[str, list[_File]] = {job.id: [] for job in found.items}
        rows = select(file.job_id, file.name, file.size, file.sha256).where(file.job_id.in_(files))
        for job_id, name, size, sha256 in session.execute(rows.order_by(file.position)):
            files[job_id].append((name, size, sha256))
        has_queued = any(job.status == Status.QUEUED for job in found.items)
        roster = Roster.read(session) if has_queued else None
        return [cls._of(job, files[job.id], roster) for job in found.items], found.next

    @classmethod
    def _of(cls, job: tables.Job, files: list[_File], roster: Roster | None) -> Self:
        # The two were read apart, and the job may have ended in between.
        delivered = files if job.status == Status.SUCCEEDED else []
        is_queued = job.status == Status.QUEUED
        derived = {
            "waiting_reason": roster.why_waiting(job) if roster and is_queued else None,
            "error": job.error_code and {"code": job.error_code, "message": job.error_message},
            "artifacts": [_artifact(job.id, *file) for file in delivered],
            "tags": job.options.get("tags", []),
            "model_name": job.model.name,
            "kind": "comparison" if job.candidate else "optimization",
            "candidate_name": job.candidate and job.candidate.name,
            "submitted_by": job.key and job.key.name,
        }
        stored = {name: getattr(job, name) for name in cls.model_fields if name not in derived}
        return cls.model_validate(stored | derived)


def without_secrets(options: dict[str, Any]) -> dict[str, Any]:
    """A webhook's URL often holds one."""
    return {name: value for name, value in options.items() if name != "webhook"}


def job_path(job_id: str) -> str:
    return f"/v1/jobs/{job_id}"


def _artifact(job_id: str, name: str, size: int, sha256: str) -> dict[str, object]:
    url = f"{job_path(job_id)}/artifacts/{name}"
    return {"name": name, "size": size, "sha256": sha256, "url": url}
