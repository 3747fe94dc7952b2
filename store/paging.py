"""Cursor paging, newest first. Rows that come or go meanwhile shift no page."""

import base64
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Select, or_
from sqlalchemy.orm import InstrumentedAttribute, Session

from fusewright.store.errors import InvalidRequestError
from fusewright.store.tables import Job, Upload

Row = TypeVar("Row", Job, Upload)
Selected = TypeVar("Selected")


class PageQuery(BaseModel):
    # A misspelt filter must not quietly match everything.
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(50, ge=1, le=1000)
    cursor: str | None = Field(None, description="The `next` of the page before")


@dataclass(frozen=True)
class Page(Generic[Row]):
    items: list[Row]
    next: str | None


def page_of(
    session: Session, table: type[Row], matches: Select[Row], query: PageQuery
) -> Page[Row]:
    rows = list(session.scalars(window(matches, table.created_at, table.id, query)))
    items = rows[: query.limit]
    return Page(items, _encode(items[-1]) if len(rows) > len(items) else None)


def window(
    matches: Select[Selected],
    created_at: InstrumentedAttribute[datetime],
    row_id: InstrumentedAttribute[str],
    query: PageQuery,
) -> Select[Selected]:
    """The page's rows, and one more if there is another page. The two columns need an index."""
    if query.cursor:
        time, last_id = _decode(query.cursor)
        # The first comparison alone lets the database seek in its index.
        matches = matches.where(created_at <= time, or_(created_at < time, row_id < last_id))
    return matches.order_by(created_at.desc(), row_id.desc()).limit(query.limit + 1)


def _encode(row: Job | Upload) -> str:
    position = f"{row.created_at.isoformat()} {row.id}"
    return base64.urlsafe_b64encode(position.encode()).decode().rstrip("=")


def _decode(cursor: str) -> tuple[datetime, str]:
    try:
        time, last_id = base64.urlsafe_b64decode(f"{cursor}==").decode().split(" ")
        return datetime.fromisoformat(time).astimezone(UTC), bytes.fromhex(last_id).hex()
    except (ValueError, OverflowError):
        raise InvalidRequestError(
            "The cursor is not one of ours. Pass the `next` of the page before, unchanged."
        ) from None
