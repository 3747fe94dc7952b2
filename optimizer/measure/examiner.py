"""Runs saved models on held-out or evaluation samples, and has them judged against the original."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from optimizer.errors import InvalidSamplesError
from optimizer.graph.query import is_constant, is_op, name_of
from optimizer.intake.types import Sample, SourceModel, feeds_of
from optimizer.measure.fidelity import Assessment, Judge
from optimizer.measure.metrics.catalogue import choose_metrics
from optimizer.measure.metrics.metric import CustomMetric
from optimizer.measure.reference import Reference
from optimizer.measure.runtime import CPU, Runtime
from optimizer.measure.session import Outputs, Runner, RuntimeRefusalError, Session
from optimizer.measure.tap import Tap
from optimizer.options import Task

# The ops that select, and how many of their first inputs they select by.
_SELECTIONS = {"NonMaxSuppression": 2, "TopK": 1, "ArgMax": 1, "ArgMin": 1}


def tensors_before_selection(model: ir.Model) -> list[str]:
    """The float inputs of NMS, TopK and ArgMax. A selection hides how right they are."""
    found: list[ir.Value | None] = []
    selected: set[ir.Value] = set()
    for node in model.graph:
        selects = is_op(node, *_SELECTIONS)
        if selects:
            # Past the first selection, tensors are in the order that it chose.
            found += [v for v in node.inputs[: _SELECTIONS[node.op_type]] if v not in selected]
        if selects or not selected.isdisjoint(node.inputs):
            selected.update(node.outputs)
    return list(dict.fromkeys(name_of(v) for v in found if v is not None and _is_inner_float(v)))


def _is_inner_float(value: ir.Value) -> bool:
    is_inner = not (is_constant(value) or value.is_graph_input() or value.is_graph_output())
    return is_inner and (value.dtype is None or value.dtype.is_floating_point())


class Examiner:
    """Holds the reference for one set of samples: the original, run without optimizations.

    The tensors before a selection come from `fused`, since every candidate keeps its names.
    """

    def __init__(
        self,
        source: SourceModel,
        fused: ir.Model,
        samples: Sequence[Sample],
        task: Task,
        limited: Collection[str],
        custom: CustomMetric | None,
        scratch: Path,
    ) -> None:
        scratch.mkdir(parents=True, exist_ok=True)
        self.samples = samples
        self.inner = tensors_before_selection(fused)
        self._outputs = source.outputs
        self._scratch = scratch
        original = self._results(
            Session(source.path, optimize=False), Tap(fused, self.inner, scratch)
        )
        results = _blaming_samples(original, samples)
        reference = Reference(samples, results, scratch / "reference", self.inner)
        self.judge = Judge(reference, choose_metrics(task, limited, reference, custom))

    def examine(
        self,
        path: Path,
        model: ir.Model | None = None,
        ops_library: Path | None = None,
        runtime: Runtime = CPU,
    ) -> Assessment:
        """With default session options. `model` is what `path` holds, unless that is lossless."""
        inside = (
            None if model is None else Tap(model, self.inner, self._scratch, ops_library, runtime)
        )
        return self.judge.assess(self._results(runtime.open(path, ops_library=ops_library), inside))

    def _results(self, session: Runner, inside: Tap | None) -> Iterator[Outputs]:
        for feed in feeds_of(self.samples):
            yield session.run(feed, self._outputs) | (inside(feed) if inside else {})


def _blaming_samples(results: Iterator[Outputs], samples: Sequence[Sample]) -> Iterator[Outputs]:
    for sample in samples:
        try:
            yield next(results)
        except RuntimeRefusalError as error:
            raise InvalidSamplesError(
                f"The model does not run on {sample.name}: {error} Remove or correct that sample."
            ) from None
