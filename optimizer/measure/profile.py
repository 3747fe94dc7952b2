"""The time that each layer takes within a whole model, from ONNX Runtime's profile."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from optimizer.graph.query import name_of
from optimizer.layers import Layer
from optimizer.measure.session import Feed, Session

_MIN_ROUNDS, _MAX_ROUNDS, _SECONDS = 5, 20, 2.0


@dataclass(frozen=True)
class Profiler:
    """Attributes kernels to layers by name.

    The runtime names a fused kernel after a node or an output that it replaced, plus a suffix; our
    own nodes are named after their layer. So the longest known name that starts it tells.
    """

    owners: Mapping[str, str | None]
    feeds: Sequence[Feed]
    threads: int
    scratch: Path

    @classmethod
    def for_layers(
        cls,
        model: ir.Model,
        layers: Mapping[str, Layer],
        feeds: Sequence[Feed],
        threads: int,
        scratch: Path,
    ) -> "Profiler":
        layer_of = {node: name for name, layer in layers.items() for node in layer.nodes}
        owners = {name_of(node): layer_of.get(node) for node in model.graph}
        owners |= {name_of(v): layer_of.get(node) for node in model.graph for v in node.outputs}
        return cls(owners, feeds, threads, scratch)

    def layer_times(self, path: Path, ops_library: Path | None = None) -> dict[str, float]:
        """Milliseconds by layer name. A layer that the runtime merged into another is missing."""
        session = Session(
            path, threads=self.threads, ops_library=ops_library, profile_in=self.scratch
        )
        rounds, started = 0, time.perf_counter()
        while rounds < _MIN_ROUNDS or (
            rounds < _MAX_ROUNDS and time.perf_counter() - started < _SECONDS
        ):
            for feed in self.feeds:
                session.run(feed)
            rounds += 1
        by_kernel: dict[tuple[str, str], list[float]] = defaultdict(list)
        for call in session.kernel_calls():
            by_kernel[call.node, call.op_type].append(call.milliseconds)
        times: dict[str, float] = defaultdict(float)
        for (kernel, _), calls in by_kernel.items():
            if layer := self.layer_of(kernel):
                per_round = [part.sum() for part in np.array_split(calls, rounds)]
                # Interference only ever adds time, so the best round is the steadiest figure.
                times[layer] += float(min(per_round)) / len(self.feeds)
        return dict(times)

    def layer_of(self, kernel: str) -> str | None:
        name = kernel.removeprefix("fused ")
        known = (
            name[:length] for length in range(len(name), 0, -1) if name[:length] in self.owners
        )
        return self.owners.get(next(known, ""))
