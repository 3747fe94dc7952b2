"""The lossless check: a saved model against the original run without optimizations."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx_ir as ir

from optimizer.errors import InvalidSamplesError
from optimizer.fusion.compare import Gap, gap_between
from optimizer.fusion.randomness import seeded_copy
from optimizer.graph.files import save_model
from optimizer.graph.query import attribute, is_op
from optimizer.measure.session import Feed, Outputs, RuntimeRefusalError, Session

# As shares of an output's peak.
_TOLERANCE = 1e-5
_TOLERANCE_BY_TYPE = {ir.DataType.FLOAT16: 2e-3, ir.DataType.BFLOAT16: 2e-2}
_QUANTIZED_TOLERANCE = 2e-2
# Two roundings of one computation differ by a few times what either differs from a third.
_NOISE_MARGIN = 4
# No measured noise excuses more, or a model with a step in it would excuse anything.
_MAX_NOISE = 1e-3


class LosslessCheck:
    def __init__(
        self, original: ir.Model, path: Path, feeds: Sequence[Feed], scratch: Path
    ) -> None:
        """`original` is the model at `path`, with only the outputs to compare."""
        self._feeds = feeds
        self._scratch = scratch
        self._names = [value.name or "" for value in original.graph.outputs]
        self._tolerance = _tolerance_of(original)
        self._path = self._repeatable(original, path, "original")
        try:
            self._expected = self._run(self._path, feeds, optimize=False)
        except RuntimeRefusalError as error:
            raise InvalidSamplesError(f"The model cannot run on its samples: {error}") from error

    def fault_of(self, model: ir.Model, path: Path) -> str | None:
        """Why the model, saved at `path`, cannot stand in for the original. None if it can."""
        path = self._repeatable(model, path, "candidate")
        for optimize in (False, True):
            try:
                found = self._run(path, self._feeds, optimize=optimize)
            except RuntimeRefusalError as error:
                if optimize and self._drift is None:
                    return None
                return f"the runtime refused the result: {error}"
            for name, gap in self._gaps(found).items():
                if fault := self._judge(name, gap, optimize):
                    return f"output '{name}' {fault}" + " once the runtime optimizes it" * optimize
        return None

    def _judge(self, name: str, gap: Gap, optimized: bool) -> str | None:
        if gap.mismatch is None and gap.error <= self._tolerance:
            return None
        drift = self._drift[name] if self._drift else Gap()
        if optimized and drift.mismatch:
            return None
        if gap.mismatch:
            return gap.mismatch
        noise = min(_NOISE_MARGIN * max(drift.error, self._jitter[name].error), _MAX_NOISE)
        allowed = max(self._tolerance, noise) + (2 * drift.error if optimized else 0)
        if gap.error <= allowed:
            return None
        return f"moved by {gap.error:.1e} of its peak, where {allowed:.1e} is allowed"

    @cached_property
    def _drift(self) -> dict[str, Gap] | None:
        """What the runtime's optimizations do to the original. None if they break it."""
        try:
            return self._gaps(self._run(self._path, self._feeds, optimize=True))
        except RuntimeRefusalError:
            return None

    @cached_property
    def _jitter(self) -> dict[str, Gap]:
        """The original's own rounding noise: its answer to inputs that differ in the last bit."""
        nudged = [
            {k: np.asarray(np.nextafter(v, 2 * v)) if v.dtype.kind == "f" else v for k, v in items}
            for items in (feed.items() for feed in self._feeds)
        ]
        try:
            return self._gaps(self._run(self._path, nudged, optimize=False))
        except RuntimeRefusalError:
            return dict.fromkeys(self._names, Gap())

    def _gaps(self, found: Sequence[Outputs]) -> dict[str, Gap]:
        return {name: gap_between(self._expected, found, name) for name in self._names}

    def _run(self, path: Path, feeds: Sequence[Feed], *, optimize: bool) -> list[Outputs]:
        session = Session(path, optimize=optimize)
        return [session.run(feed, self._names) for feed in feeds]

    def _repeatable(self, model: ir.Model, path: Path, role: str) -> Path:
        seeded = seeded_copy(model)
        return path if seeded is None else save_model(seeded, self._scratch / f"seeded_{role}.onnx")


def _tolerance_of(model: ir.Model) -> float:
    """By the coarsest numbers that the model computes with."""
    nodes = [n for graph in (model.graph, *model.functions.values()) for n in graph.all_nodes()]
    if any(is_op(node, "DequantizeLinear", "DynamicQuantizeLinear") for node in nodes):
        return _QUANTIZED_TOLERANCE
    types = {value.dtype for node in nodes for value in (*node.inputs, *node.outputs) if value}
    types |= {attribute(node, "to") for node in nodes if is_op(node, "Cast")}
    return max([_TOLERANCE, *(limit for t, limit in _TOLERANCE_BY_TYPE.items() if t in types)])
