"""The judgements as one Markdown table, with each target beside its figure."""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import isnan

import numpy as np

from benchmarks.workloads.catalogue import Workload
from benchmarks.workloads.judge import Judgement
from benchmarks.workloads.targets import NATIVE, PORTABLE, Target
from benchmarks.zoo.judge import ORIGINAL
from benchmarks.zoo.table import markdown_table

MET, MISSED, OPEN = "met", "**missed**", "not judged"
_COLUMNS = ("workload", "figure", ORIGINAL, "peers", PORTABLE, "target", NATIVE, "target")


@dataclass(frozen=True)
class Standing:
    """A workload's figures against its targets."""

    workload: Workload
    judgement: Judgement
    has_vnni: bool

    @property
    def misses_portable_target(self) -> bool:
        return any(self._verdict(PORTABLE, x) == MISSED for x in self._targets(PORTABLE).values())

    def rows(self) -> Iterator[list[str]]:
        figures = self.judgement.figures
        peers = [name for name in figures if name not in (ORIGINAL, PORTABLE, NATIVE)]
        for figure, original in figures[ORIGINAL].items():
            theirs = "; ".join(f"{name}: {_number(figures[name][figure])}" for name in peers)
            ours = (cell for name in (PORTABLE, NATIVE) for cell in self._cells(name, figure))
            yield [figure, _number(original), theirs, *ours]

    def _cells(self, name: str, figure: str) -> tuple[str, str]:
        own = self.judgement.figures.get(name)
        absent = "failed" if name in self.judgement.failures else "none"
        value = _number(own[figure]) if own else absent
        if not (target := self._targets(name).get(figure)):
            return value, ""
        bound = target.bound(self.judgement.figures, self.has_vnni)
        terms = [f"{target.limit:g} x {target.rival}"] if target.rival else []
        if bound is not None:
            terms.append(_number(bound))
        return value, f"{target.sign} {' = '.join(terms)}: {self._verdict(name, target)}"

    def _targets(self, name: str) -> dict[str, Target]:
        own = self.workload.portable if name == PORTABLE else self.workload.native
        return {target.figure: target for target in (*self.workload.both, *own)}

    def _verdict(self, name: str, target: Target) -> str:
        figures = self.judgement.figures
        if name not in figures:
            return MISSED
        if (bound := target.bound(figures, self.has_vnni)) is None:
            return OPEN
        return MET if target.is_met(figures[name][target.figure], bound) else MISSED


def render(standings: Mapping[str, Standing], notes: list[str]) -> str:
    rows = [
        ["" if index else f"{name}, {standing.judgement.samples}", *row]
        for name, standing in standings.items()
        for index, row in enumerate(standing.rows())
    ]
    failures = [
        f"{name}, {model}: {reason}"
        for name, standing in standings.items()
        for model, reason in standing.judgement.failures.items()
    ]
    listed = "\n".join(f"- {textwrap.shorten(note, 300)}" for note in [*failures, *notes])
    return "\n\n".join(filter(None, [markdown_table(_COLUMNS, rows) if rows else "", listed]))


def _number(value: float) -> str:
    if isnan(value):
        return "undefined"
    return np.format_float_positional(value, precision=4, fractional=False, trim="-")
