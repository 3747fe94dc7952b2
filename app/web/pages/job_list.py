"""GET /: the jobs, newest first."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, model_validator

from fusewright.app.dependencies import TheBackends
from fusewright.app.web.rendering import render
from fusewright.app.web.wording import link
from fusewright.optimizer.options import Label
from fusewright.store import jobs
from fusewright.store.roster import Roster
from fusewright.store.tables import Status
from fusewright.store.views import Job

_PAGE = 25
_TABS = {
    "All": [],
    "Active": [Status.QUEUED, Status.RUNNING],
    "Succeeded": [Status.SUCCEEDED],
    "Failed": [Status.FAILED],
    "Cancelled": [Status.CANCELLED],
}

router = APIRouter()

_Day = Annotated[date, Field(ge=date(1970, 1, 1), lt=date(9998, 1, 1))]


class Filters(BaseModel):
    q: Label | None = None
    status: list[Status] = []
    name: Label | None = None
    version: Label | None = None
    tag: list[Label] = Field([], max_length=32)
    model_id: Label | None = None
    file_id: Label | None = None
    since: _Day | None = None
    until: _Day | None = None
    cursor: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""

        def trimmed(value: Any) -> Any:
            if isinstance(value, list):
                return [*dict.fromkeys(filter(None, map(trimmed, value)))]
            return value.strip() if isinstance(value, str) else value

        return {name: trimmed(value) for name, value in given.items() if trimmed(value)}

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"cursor"})

    def url(self, **changes: object) -> str:
        """Of the first page, unless a cursor is among the changes."""
        return link("/", **(self.given | changes))

    def as_query(self) -> jobs.JobQuery:
        return jobs.JobQuery(
            **self.model_dump(exclude={"since", "until"}),
            created_after=self.since and _start_of(self.since),
            created_before=self.until and _start_of(self.until + timedelta(days=1)),
            limit=_PAGE,
        )


@router.get("/")
def show_jobs(
    request: Request, backends: TheBackends, filters: Annotated[Filters, Query()]
) -> Response:
    with backends.database.transaction() as session:
        page = jobs.search(session, filters.as_query())
        roster = Roster.read(session)
    found = [Job.of(job, roster) for job in page.items]
    return render(
        request,
        "job_list.html",
        jobs=found,
        next=page.next,
        filters=filters,
        file_names={x.id: x.name for job in page.items for x in job.uploads.values()},
        tabs=_TABS,
        is_busy=any(not job.status.is_final for job in found),
        origin=str(request.base_url).rstrip("/"),
    )


def _start_of(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
