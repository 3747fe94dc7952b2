"""Cursor paging, newest first. Rows that come or go meanwhile shift no page."""

import base64
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, and_, or_, select
from sqlalchemy.orm import Session

from store.errors import InvalidRequestError
from store.tables import Job, Upload

Row = TypeVar("Row", Job, Upload)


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
    session: Session, table: type[Row], conditions: list[ColumnElement[bool]], query: PageQuery
) -> Page[Row]:
    statement = select(table).where(*conditions).order_by(table.created_at.desc(), table.id.desc())
    if query.cursor:
        time, last_id = _decode(query.cursor)
        # The first comparison alone lets the database seek in its index.
        statement = statement.where(
            and_(table.created_at <= time, or_(table.created_at < time, table.id < last_id))
        )
    rows = list(session.scalars(statement.limit(query.limit + 1)))
    items = rows[: query.limit]
    return Page(items, _encode(items[-1]) if len(rows) > len(items) else None)


def _encode(row: Job | Upload) -> str:
    position = f"{row.created_at.isoformat()} {row.id}"
    return base64.urlsafe_b64encode(position.encode()).decode().rstrip("=")


def _decode(cursor: str) -> tuple[datetime, str]:
    try:
        time, last_id = base64.urlsafe_b64decode(f"{cursor}==").decode().split(" ")
        return datetime.fromisoformat(time).astimezone(UTC), last_id
    except (ValueError, OverflowError):
        raise InvalidRequestError(
            "The cursor is not one of ours. Pass the `next` of the page before, unchanged."
        ) from None
