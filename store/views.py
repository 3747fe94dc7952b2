"""A job as the API and webhooks show it. A released field keeps its name and its meaning."""

from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from optimizer.errors import ErrorCode
from optimizer.progress import Stage
from optimizer.report import Gate, Summary
from store import tables
from store.tables import Status, WebhookStatus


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
    error: JobError | None
    verdict: str | None = Field(description="The result in one sentence")
    summary: Summary | None
    gate: Gate | None = Field(description="A job whose gate failed has still succeeded")
    artifacts: list[Artifact]
    name: str | None
    version: str | None
    tags: list[str]
    options: dict[str, Any] = Field(description="Those that were given")
    model_name: str = Field(description="The uploaded file's name")
    model_id: str
    candidate_name: str | None = Field(description="In a comparison, the model that is judged")
    candidate_id: str | None
    calibration_id: str | None
    evaluation_id: str | None
    retry_of: str | None
    submitted_by: str | None = Field(description="The name of the key")
    worker: str | None = Field(description="The one that runs it, or that ended it")
    webhook: Webhook | None
    attempts: int
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, job: tables.Job) -> Self:
        # The two were read apart, and the job may have ended in between.
        delivered = job.artifacts if job.status == Status.SUCCEEDED else []
        derived = {
            "error": job.error_code and {"code": job.error_code, "message": job.error_message},
            "artifacts": [_artifact(artifact) for artifact in delivered],
            "tags": job.options.get("tags", []),
            "model_name": job.model.name,
            "kind": "comparison" if job.candidate else "optimization",
            "candidate_name": job.candidate and job.candidate.name,
            "submitted_by": job.key and job.key.name,
        }
        stored = {name: getattr(job, name) for name in cls.model_fields if name not in derived}
        return cls.model_validate(stored | derived)


def job_path(job_id: str) -> str:
    return f"/v1/jobs/{job_id}"


def _artifact(row: tables.Artifact) -> Artifact:
    url = f"{job_path(row.job_id)}/artifacts/{row.name}"
    return Artifact(name=row.name, size=row.size, sha256=row.sha256, url=url)
