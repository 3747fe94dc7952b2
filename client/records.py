"""What the service answers with. A newer one may add fields, stages, codes and outcomes."""

from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    model_validator,
)

from fusewright.optimizer import report

FINAL_STATUSES = ("succeeded", "failed", "cancelled")

Item = TypeVar("Item")


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")


class Artifact(_Record):
    name: str
    size: int = Field(ge=0)
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    url: str


class Upload(_Record):
    id: str
    name: str
    sha256: str


class Page(_Record, Generic[Item]):
    items: list[Item]
    next: str | None


class JobError(_Record):
    code: str
    message: str


class ModelSummary(report.ModelSummary):
    outcome: str  # type: ignore[assignment]


class Summary(ModelSummary):
    native: ModelSummary | None = None
    cautions: list[str] = Field(default_factory=list)


class _State(_Record):
    status: str
    stage: str | None = None
    progress: float = 0

    @property
    def is_final(self) -> bool:
        return self.status in FINAL_STATUSES


class Event(_State):
    id: int = Field(description="Give it as `after` to resume behind this event")
    time: datetime
    message: str | None = None


class Job(_State):
    id: str
    kind: str = "optimization"
    waiting_reason: str | None = None
    error: JobError | None = None
    verdict: str | None = None
    summary: Summary | None = None
    gate: report.Gate | None = None
    artifacts: list[Artifact] = []
    name: str | None = None
    version: str | None = None
    tags: list[str] = []
    options: dict[str, Any] = {}
    model_name: str = ""
    candidate_name: str | None = None
    retry_of: str | None = None
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None

    _document: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="wrap")
    @classmethod
    def _keep_document(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        job = validate(given)
        if isinstance(given, dict):
            job._document = given
        return job

    @property
    def document(self) -> dict[str, Any]:
        """The server's own JSON, with all that this release does not know."""
        return self._document

    @property
    def passed(self) -> bool:
        """Whether it succeeded and its gate did not fail. `gate.verdict` may be inconclusive."""
        return self.status == "succeeded" and self.gate is not None and self.gate.passed
