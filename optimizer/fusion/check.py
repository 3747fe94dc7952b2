"""The lossless check: a saved model against the original run without optimizations."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.fusion import ties
from fusewright.optimizer.fusion.compare import Gap, gap_between
from fusewright.optimizer.graph.drafts import save_draft
from fusewright.optimizer.graph.query import attribute, every_node, is_op, name_of
from fusewright.optimizer.graph.randomness import is_random, seeded_copy
from fusewright.optimizer.process.parallel import map_ahead, threads_per_worker
from fusewright.optimizer.runtimes.session import Feed, Outputs, RuntimeRefusalError, Session

# As shares of an output's peak.
_TOLERANCE = 1e-5
_TOLERANCE_BY_TYPE = {ir.DataType.FLOAT16: 2e-3, ir.DataType.BFLOAT16: 2e-2}
_QUANTIZED_TOLERANCE = 2e-2
_QUANTIZED_OPS = re.compile("DequantizeLinear|DynamicQuantize")
# At this level MatMulNBits rounds its input to 8 bits.
_INT8_ACCURACY_LEVEL = 4
# Two roundings of one computation differ by a few times what either differs from a third.
_NOISE_MARGIN = 4
# Measured noise excuses no more in float32, or a model with a step in it would excuse anything.
_MAX_NOISE = 1e-3


@dataclass(frozen=True)
class Verdict:
    fault: str | None = None
    """Why the model cannot stand in for the original."""
    error: float = 0.0
    """Of the worst output under default session options, in tolerances."""
    drifts: bool = False
    """The runtime's optimizations take it out of tolerance, as they do the original."""

    def repairs(self, earlier: "Verdict") -> bool:
        """Whether it at least halves an error that used up over half the tolerance."""
        return earlier.error > max(0.5, 2 * self.error)


class LosslessCheck:
    def __init__(
        self, original: ir.Model, path: Path, feeds: Sequence[Feed], scratch: Path
    ) -> None:
        """`original` is the model at `path`, with only the outputs to compare."""
        self._original = original
        self._feeds = feeds
        self._scratch = scratch
        self._names = [name_of(value) for value in original.graph.outputs]
        self._tolerance = _tolerance_of(original)
        self._is_random = any(map(is_random, every_node(original)))
        self._path = self._repeatable(original, path)
        try:
            self._expected = self._run(self._path, feeds, self._names, optimize=False)
        except RuntimeRefusalError as error:
            raise InvalidSamplesError(f"The model cannot run on its samples: {error}") from error

    def judge(self, model: ir.Model, path: Path) -> Verdict:
        """Compare the model, saved at `path`, without and with the runtime's optimizations."""
        verdict = self._compare(self._repeatable(model, path))
        if verdict.fault and self._only_ties_flipped(model):
            return Verdict()
        return verdict

    def _compare(self, path: Path) -> Verdict:
        for optimize in (False, True):
            try:
                gaps = self._gaps(path, self._feeds, optimize=optimize)
            except RuntimeRefusalError as error:
                excused = optimize and self._drift is None
                reason = str(error).removeprefix(f"Load model from {path} failed:")
                return Verdict(None if excused else f"the runtime refused the result: {reason}")
            for name, gap in gaps.items():
                if fault := self._fault(name, gap, optimize):
                    when = " once the runtime optimized it" if optimize else ""
                    return Verdict(f"output '{name}' {fault}{when}")
        worst = max(gap.error for gap in gaps.values())
        drifts = self._far_off(gaps) and self._far_off(self._drift or {})
        return Verdict(None, worst / self._tolerance, drifts)

    def _far_off(self, gaps: dict[str, Gap]) -> bool:
        return any(g.mismatch or g.error > max(_MAX_NOISE, self._tolerance) for g in gaps.values())

    def _fault(self, name: str, gap: Gap, optimized: bool) -> str | None:
        if gap.mismatch is None and gap.error <= self._tolerance:
            return None
        drift = self._drift[name] if self._drift else Gap()
        if optimized and drift.mismatch:
            return None
        if gap.mismatch:
            return gap.mismatch
        noise = _NOISE_MARGIN * max(drift.error, self._jitter[name].error)
        allowed = max(self._tolerance, min(noise, max(_MAX_NOISE, _NOISE_MARGIN * self._tolerance)))
        allowed += 2 * drift.error if optimized else 0
        if gap.error <= allowed:
            return None
        return f"moved by {gap.error:.1e} of its peak, where {allowed:.1e} is allowed"

    @cached_property
    def _drift(self) -> dict[str, Gap] | None:
        """What the runtime's optimizations do to the original. None if they break it."""
        try:
            return self._gaps(self._path, self._feeds, optimize=True)
        except RuntimeRefusalError:
            return None

    @cached_property
    def _jitter(self) -> dict[str, Gap]:
        """The original's own rounding noise: its answer to inputs that differ in the last bit."""
        try:
            return self._gaps(self._path, [_nudged(feed) for feed in self._feeds], optimize=False)
        except RuntimeRefusalError:
            return dict.fromkeys(self._names, Gap())

    def _only_ties_flipped(self, model: ir.Model) -> bool:
        nodes = {name_of(node) for node in self._original.graph}
        decisions = {d: dtype for d, dtype in ties.decisions_in(model).items() if d[0] in nodes}
        if not decisions:
            return False
        folder = self._scratch
        exposed = ties.exposed(self._original, decisions)
        path = save_draft(seeded_copy(exposed) or exposed, folder)
        try:
            runs = self._run(
                path, self._feeds, list(map(ties.computed_name, decisions)), optimize=False
            )
        except RuntimeRefusalError:
            return False
        feeds = [
            {**feed, **{ties.given_name(d): run[ties.computed_name(d)] for d in decisions}}
            for feed, run in zip(self._feeds, runs, strict=True)
        ]
        original, candidate = ties.cut(self._original, decisions), ties.cut(model, decisions)
        check = LosslessCheck(original, save_draft(original, folder), feeds, folder)
        return not check.judge(candidate, save_draft(candidate, folder)).fault

    def _gaps(self, path: Path, feeds: Sequence[Feed], *, optimize: bool) -> dict[str, Gap]:
        found = self._run(path, feeds, self._names, optimize=optimize)
        return {name: gap_between(self._expected, found, name) for name in self._names}

    def _repeatable(self, model: ir.Model, path: Path) -> Path:
        seeded = seeded_copy(model)
        return path if seeded is None else save_draft(seeded, self._scratch)

    def _run(
        self, path: Path, feeds: Sequence[Feed], names: list[str], *, optimize: bool
    ) -> list[Outputs]:
        """In a fresh session, so that seeded random ops start over. They must also run in order."""
        threads, each = (None, map) if self._is_random else (threads_per_worker(), map_ahead)
        session = Session(path, threads=threads, optimize=optimize)
        return list(each(lambda feed: session.run(feed, names), feeds))


def _nudged(feed: Feed) -> Feed:
    with np.errstate(all="ignore"):
        return {
            name: np.asarray(np.nextafter(array, 2 * array))
            if isinstance(array, np.ndarray) and array.dtype.kind == "f"
            else array
            for name, array in feed.items()
        }


def _tolerance_of(model: ir.Model) -> float:
    """By the coarsest numbers that the model computes with."""
    if is_quantized(model):
        return _QUANTIZED_TOLERANCE
    nodes = list(every_node(model))
    types = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value}
    types |= {attribute(node, "to") for node in nodes if is_op(node, "Cast")}
    return max([_TOLERANCE, *(limit for t, limit in _TOLERANCE_BY_TYPE.items() if t in types)])


def is_quantized(model: ir.Model) -> bool:
    """Then a change in the last bit may round a value the other way, and grow from there."""
    return any(
        _QUANTIZED_OPS.match(node.op_type)
        or attribute(node, "accuracy_level") == _INT8_ACCURACY_LEVEL
        for node in every_node(model)
    )
