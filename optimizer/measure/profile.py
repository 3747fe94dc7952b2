"""The time that each layer takes within a whole model, from the runtime's profile."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.epilogue import links_after, readers_of
from fusewright.optimizer.graph.layers import Convolution, Layer
from fusewright.optimizer.graph.query import is_op, name_of
from fusewright.optimizer.process.resources import return_free_memory
from fusewright.optimizer.process.timing_lock import TIMING_LOCK
from fusewright.optimizer.runtimes.calls import weights_of
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.runtimes.session import Feed, KernelCall, Runner

# For each model. Only a round that is long by itself goes without a second.
_MAX_ROUNDS, _SECONDS, _LONG_ROUND_S = 10, 0.25, 0.6
_RUNS_PER_TURN = 2
# The runtime puts this before the name of a float16 tensor that it computes in float32.
_WIDENED = "InsertedPrecisionFreeCast_"
# Their time is that of their bodies once more.
_HOLDERS = ("If", "Loop", "Scan")
_MOST_OVERHEAD_MS = 0.004
_GATES = ("HardSigmoid", "HardSwish", "Sigmoid")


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
    runtime: Runtime = CPU

    def compare(
        self, paths: Sequence[Path], ops_library: Path | None = None
    ) -> list[dict[str, float]]:
        """For each model, milliseconds by layer. One that the runtime merged away is missing.

        The models take turns, so a busy spell slows them alike.
        """
        return_free_memory()
        with ExitStack() as stack:
            sessions = []
            for path in paths:
                # The runtime names a profile after the time, which two sessions may share.
                folder = Path(stack.enter_context(TemporaryDirectory(dir=self.scratch)))
                sessions.append(
                    self.runtime.open(
                        path, threads=self.threads, ops_library=ops_library, profile_in=folder
                    )
                )
            runs = self._take_turns(sessions)
            return [self._best_times(session, runs) for session in sessions]

    @TIMING_LOCK.timing()
    def _take_turns(self, sessions: Sequence[Runner]) -> int:
        """Returns how often each session ran each feed."""
        rounds, started = 0, time.perf_counter()
        while rounds < _MAX_ROUNDS:
            seconds = (time.perf_counter() - started) / len(sessions)
            if rounds and seconds >= (_LONG_ROUND_S if rounds == 1 else _SECONDS):
                break
            # The second run of a turn finds the caches as a model in service does.
            for session, _, feed in product(sessions, range(_RUNS_PER_TURN), self.feeds):
                session.run(feed)
            rounds += 1
        return rounds * _RUNS_PER_TURN

    def _best_times(self, session: Runner, rounds: int) -> dict[str, float]:
        calls = [call for call in session.kernel_calls() if call.op_type not in _HOLDERS]
        idle = min([_MOST_OVERHEAD_MS, *(call.milliseconds for call in calls)])
        by_kernel: dict[tuple[str, str], list[KernelCall]] = defaultdict(list)
        for call in calls:
            by_kernel[call.node, call.op_type].append(call)
        times: dict[str, float] = defaultdict(float)
        for (kernel, _), its in by_kernel.items():
            if layer := self.layer_of(kernel):
                # Profiling slows each call, which adds up over the rounds of a loop.
                overhead = idle if len(its) > rounds * len(self.feeds) else 0.0
                ms = [call.milliseconds - overhead for call in its]
                by_run = np.bincount([call.run for call in its], ms, rounds * len(self.feeds))
                # Interference only ever adds time, so the best round is the steadiest figure.
                times[layer] += float(
                    by_run.reshape(rounds, -1).min(axis=0) @ weights_of(self.feeds)
                )
        return dict(times)

    def layer_of(self, kernel: str) -> str | None:
        name = kernel.removeprefix("fused ").removeprefix(_WIDENED)
        known = (
            name[:length] for length in range(len(name), 0, -1) if name[:length] in self.owners
        )
        return self.owners.get(next(known, ""))


def owners_of(model: ir.Model, layers: Mapping[str, Layer]) -> dict[str, str | None]:
    """The layer of each node and of each tensor, by name."""
    layer_of = {n: name for name, x in layers.items() for each in x.with_twins for n in each.nodes}
    for name, layer in layers.items():  # A gated activation follows its Conv's precision.
        following = next(links_after(layer.nodes[-1], readers_of), [])
        if isinstance(layer, Convolution) and following and is_op(following[0], *_GATES):
            layer_of |= dict.fromkeys(following, name)
    nodes = list(model.graph.all_nodes())
    owners = {name_of(node): layer_of.get(node) for node in nodes}
    return owners | {v.name: layer_of.get(node) for node in nodes for v in node.outputs if v.name}


def pace_factor(then: Mapping[str, float], now: Mapping[str, float]) -> float:
    """Makes new times fit older ones, from one model timed at both: a machine changes its pace."""
    return sum(then.values()) / max(sum(now.values()), 1e-9)
