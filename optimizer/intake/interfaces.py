"""Whether one model can stand in for another: fed alike, with the same outputs."""

from collections.abc import Sequence

import onnx_ir as ir

from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.intake.runtime import DryRun
from fusewright.optimizer.intake.uploads import listed
from fusewright.optimizer.runtimes.session import Feed, shapes_of
from fusewright.optimizer.workload.model import SourceModel


def input_mismatch(model: SourceModel, other: SourceModel, feeds: Sequence[Feed]) -> str | None:
    """Why `other` cannot be fed as `model` is. The phrase has `other` as its subject."""
    wanted, given = ({spec.name: spec for spec in each.inputs} for each in (model, other))
    if wanted.keys() != given.keys():
        return f"takes the inputs {listed(given)}, not {listed(wanted)}"
    for name, spec in wanted.items():
        if given[name].dtype != spec.dtype:
            return f"takes {listed([name])} as {given[name].dtype}, not {spec.dtype}"
    dry_run = DryRun(other)
    for feed in feeds:
        if reason := dry_run.objection(feed):
            shapes = shapes_of(feed)
            return f"does not run at the shapes {shapes}: {reason}"
    return None


def output_mismatch(model: SourceModel, other: SourceModel) -> str | None:
    """Why the outputs of `other` cannot be held against those of `model`. It may have more."""
    wanted, given = ({name_of(v): v for v in each.model.graph.outputs} for each in (model, other))
    if missing := [name for name in model.outputs if name not in given]:
        return f"lacks the output {listed(missing)}; it has {listed(given)}"
    for name in model.outputs:
        want, got = wanted[name], given[name]
        if _kind(want) != _kind(got):
            return f"gives {listed([name])} as {_kind(got)}, not {_kind(want)}"
        if not _may_be_equal(want.shape, got.shape):
            return f"gives {listed([name])} the shape {got.shape}, not {want.shape}"
    return None


def _kind(value: ir.Value) -> str:
    """Floats of any width can be compared, and so can integers."""
    if not isinstance(value.type, ir.TensorType) or value.dtype is None:
        return str(value.type).lower()
    if value.dtype.is_floating_point():
        return "floats"
    return "integers" if value.dtype.is_integer() else str(value.dtype).lower()


def _may_be_equal(one: ir.Shape | None, other: ir.Shape | None) -> bool:
    if one is None or other is None:
        return True
    return len(one) == len(other) and all(
        a == b or min(a, b) < 0
        for a, b in zip(one, other, strict=True)
        if isinstance(a, int) and isinstance(b, int)
    )
