"""A limit on one of our figures, by itself or as a multiple of a rival's."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

Figures = dict[str, float]
PORTABLE, NATIVE = "portable", "native"
SPEEDUP, MEGABYTES = "speed-up", "MB"
_COMPARISONS = {"≥": operator.ge, "≤": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Target:
    figure: str
    sign: Literal["≥", "≤", "<"]
    limit: float
    rival: str | None = None
    """If several models' names start with it, the best of them counts."""
    limit_on_vnni: float | None = None

    def bound(self, figures: Mapping[str, Figures], has_vnni: bool) -> float | None:
        """None if the rival was not measured."""
        limit = self.limit_on_vnni if has_vnni and self.limit_on_vnni else self.limit
        if self.rival is None:
            return limit
        rivals = [x[self.figure] for name, x in figures.items() if name.startswith(self.rival)]
        return limit * (max if self.sign == "≥" else min)(rivals) if rivals else None

    def is_met(self, value: float, bound: float) -> bool:
        return bool(_COMPARISONS[self.sign](value, bound))
