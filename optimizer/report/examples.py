"""Single samples, with what the original and the delivered model made of them."""

from typing import Literal

from fusewright.optimizer.report.record import Record


class Example(Record):
    role: Literal["worst", "typical"]
    name: str
