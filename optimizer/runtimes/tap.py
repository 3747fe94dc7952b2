"""Reads the tensors inside a model as it runs."""

from collections.abc import Callable, Collection
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.graph.drafts import passing_draft
from fusewright.optimizer.graph.extract import with_outputs
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.graph.randomness import seeded_copy
from fusewright.optimizer.process.parallel import threads_per_worker
from fusewright.optimizer.runtimes.noise import draws_noise, noise_feed, with_fed_noise
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.runtimes.session import Feed, Outputs, Runner

Run = Callable[[Feed, int], Outputs]
"""Takes a feed, and the sample's number, which decides what random ops draw.

Several threads may call it at once.
"""


def run_of(session: Runner) -> Run:
    return lambda feed, draw: session.run(feed)


def open_model(
    model: ir.Model,
    scratch: Path,
    *,
    threads: int | None = None,
    optimize: bool = True,
    ops_library: Path | None = None,
    runtime: Runtime = CPU,
) -> Runner:
    """A session on a model that need not outlive it as a file."""
    with passing_draft(model, scratch) as path:
        return runtime.open(path, threads=threads, optimize=optimize, ops_library=ops_library)


class Tap:
    """Called with a feed, it returns the named tensors; a name may be a graph input's.

    Random ops give every model the same numbers for the same `draw`. With `independent_noise`
    each draws its own as in service, but from a seed.
    """

    def __init__(
        self,
        model: ir.Model,
        names: Collection[str],
        scratch: Path,
        ops_library: Path | None = None,
        runtime: Runtime = CPU,
        *,
        optimize: bool = True,
        independent_noise: bool = False,
    ) -> None:
        inputs = {name_of(value) for value in model.graph.inputs}
        self._fed = [name for name in names if name in inputs]
        self._computed = [name for name in names if name not in inputs]
        self._is_fed_noise = draws_noise(model) and not independent_noise
        if self._computed:
            tapped = with_outputs(model, self._computed)
            if self._is_fed_noise:
                tapped = with_fed_noise(tapped)
            self._session = open_model(
                seeded_copy(tapped, alike=False) or tapped,
                scratch,
                threads=threads_per_worker(),
                optimize=optimize,
                ops_library=ops_library,
                runtime=runtime,
            )

    def __call__(self, feed: Feed, draw: int = 0) -> Outputs:
        whole = {**feed, **noise_feed(draw)} if self._is_fed_noise else feed
        computed = self._session.run(whole, self._computed) if self._computed else {}
        return computed | {name: feed[name] for name in self._fed}
