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
from optimizer.measure.session import Outputs, RuntimeRefusalError, Session
from optimizer.measure.tap import Tap
from optimizer.options import Task


def tensors_before_selection(model: ir.Model) -> list[str]:
    """The float inputs of NMS and TopK. What those select says little about how right they are."""
    found = (
        value
        for node in model.graph
        if is_op(node, "NonMaxSuppression", "TopK")
        for value in node.inputs[: 2 if is_op(node, "NonMaxSuppression") else 1]
        if value is not None and value.dtype == ir.DataType.FLOAT and not is_constant(value)
    )
    # Past the first selection, tensors are in the order that it chose.
    selected = _downstream_of_selection(model)
    hidden = (value for value in found if value not in selected and not value.is_graph_output())
    return list(dict.fromkeys(map(name_of, hidden)))


def _downstream_of_selection(model: ir.Model) -> set[ir.Value]:
    reached: set[ir.Value] = set()
    for node in model.graph:
        if is_op(node, "NonMaxSuppression", "TopK") or not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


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
        reference = Reference(samples, _blaming_samples(original, samples), scratch / "reference")
        example = {
            name: array for name, array in next(iter(reference)).items() if name in self._outputs
        }
        self.judge = Judge(reference, choose_metrics(task, limited, example, custom), self.inner)

    def examine(
        self, path: Path, model: ir.Model | None = None, ops_library: Path | None = None
    ) -> Assessment:
        """With default session options. `model` is what `path` holds, unless that is lossless."""
        inside = None if model is None else Tap(model, self.inner, self._scratch, ops_library)
        return self.judge.assess(self._results(Session(path, ops_library=ops_library), inside))

    def _results(self, session: Session, inside: Tap | None) -> Iterator[Outputs]:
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
