"""Reads the tensors inside a model as it runs."""

import tempfile
from collections.abc import Collection
from pathlib import Path

import onnx_ir as ir

from optimizer.graph.extract import with_outputs
from optimizer.graph.files import save_model
from optimizer.graph.query import name_of
from optimizer.measure.runtime import CPU, Runtime
from optimizer.measure.session import Feed, Outputs, Runner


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
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = save_model(model, Path(folder) / "model.onnx")
        return runtime.open(path, threads=threads, optimize=optimize, ops_library=ops_library)


class Tap:
    """Called with a feed, it returns the named tensors; a name may be a graph input's."""

    def __init__(
        self,
        model: ir.Model,
        names: Collection[str],
        scratch: Path,
        ops_library: Path | None = None,
        runtime: Runtime = CPU,
    ) -> None:
        inputs = {name_of(value) for value in model.graph.inputs}
        self._fed = [name for name in names if name in inputs]
        self._computed = [name for name in names if name not in inputs]
        if self._computed:
            tapped = with_outputs(model, self._computed)
            self._session = open_model(tapped, scratch, ops_library=ops_library, runtime=runtime)

    def __call__(self, feed: Feed) -> Outputs:
        computed = self._session.run(feed, self._computed) if self._computed else {}
        return computed | {name: feed[name] for name in self._fed}
