"""The time that each layer takes within a whole model, from ONNX Runtime's profile."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from optimizer.graph.query import name_of
from optimizer.layers import Layer
from optimizer.measure.session import Feed, KernelCall, Session

_MIN_RUNS, _MAX_RUNS, _SECONDS = 4, 20, 2.0


@dataclass(frozen=True)
class Profiler:
    """Attributes kernels to layers by name.

    The runtime names a fused kernel after a node or an output that it replaced, plus a suffix; our
    own nodes are named after their layer. So the longest known name that starts it tells.
    """

    owners: Mapping[str, str | None]
    feed: Feed
    threads: int
    scratch: Path

    @classmethod
    def for_layers(
        cls, model: ir.Model, layers: Mapping[str, Layer], feed: Feed, threads: int, scratch: Path
    ) -> "Profiler":
        layer_of = {node: name for name, layer in layers.items() for node in layer.nodes}
        owners = {name_of(node): layer_of.get(node) for node in model.graph}
        owners |= {name_of(v): layer_of.get(node) for node in model.graph for v in node.outputs}
        return cls(owners, feed, threads, scratch)

    def layer_times(self, path: Path, ops_library: Path | None = None) -> dict[str, float]:
        """Milliseconds by layer name. A layer that the runtime merged into another is missing."""
        session = Session(
            path, threads=self.threads, ops_library=ops_library, profile_in=self.scratch
        )
        runs, started = 0, time.perf_counter()
        while runs < _MIN_RUNS or (runs < _MAX_RUNS and time.perf_counter() - started < _SECONDS):
            session.run(self.feed)
            runs += 1
        by_kernel: dict[tuple[str, str], list[KernelCall]] = defaultdict(list)
        for call in session.kernel_calls():
            by_kernel[call.node, call.op_type].append(call)
        times: dict[str, float] = defaultdict(float)
        for (kernel, _), calls in by_kernel.items():
            if layer := self._owner(kernel):
                # Interference only ever adds time, so a low quantile is the steadiest figure.
                typical = float(np.quantile([call.milliseconds for call in calls], 0.25))
                times[layer] += typical * len(calls) / runs
        return dict(times)

    def _owner(self, kernel: str) -> str | None:
        name = kernel.removeprefix("fused ")
        known = (
            name[:length] for length in range(len(name), 0, -1) if name[:length] in self.owners
        )
        return self.owners.get(next(known, ""))
