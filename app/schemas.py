"""What the API answers with, beside a job. A released field keeps its name and its meaning."""

from datetime import datetime

from pydantic import BaseModel, Field

from fusewright.optimizer.process.progress import Stage
from fusewright.store import jobs, workers
from fusewright.store.keys import KeyName
from fusewright.store.tables import Role, Status
from fusewright.store.views import Job, View


class _Page(View):
    next: str | None = Field(description="The `cursor` of the next page; null on the last")


class Upload(View):
    """A stored model or dataset."""

    id: str
    name: str
    size: int
    sha256: str
    created_at: datetime
    warning: str | None = Field(description="Set if its name does not suit its kind")


class UploadPage(_Page):
    items: list[Upload]


class JobPage(_Page):
    items: list[Job]


class JobEvent(View):
    time: datetime
    status: Status
    stage: Stage | None
    progress: float = Field(ge=0, le=1)
    message: str | None


class Health(View):
    status: str = "ok"


class Workers(View):
    items: list[workers.Worker]
    queue: list[jobs.Backlog] = Field(description="The queued jobs, by target")


class KeyRequest(BaseModel, extra="forbid"):
    name: KeyName
    role: Role = Field(Role.SUBMIT, description="The default for the first key is `admin`")


class Key(View):
    id: str
    name: str
    role: Role
    created_at: datetime
    last_used_at: datetime | None = Field(description="To the minute")
    revoked_at: datetime | None


class RevokedKey(Key):
    warning: str | None = Field(description="Set if no admin key is left")


class NewKey(Key):
    key: str = Field(description="The secret. It is not stored, so it cannot be shown again")


class Keys(View):
    items: list[Key]
