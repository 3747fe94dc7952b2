"""The query of a page that has a search box."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from fusewright.optimizer.options import Label


class Search(BaseModel):
    q: Annotated[Label | None, BeforeValidator(lambda given: (given or "").strip() or None)] = None
    cursor: str | None = None
