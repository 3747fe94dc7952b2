"""Fusion from start to end: rewrite, check, and leave out any rule that fails the check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.acceptance import Acceptance
from fusewright.optimizer.fusion.groups import report_groups
from fusewright.optimizer.fusion.normalize import uploaded_shapes, working_copy
from fusewright.optimizer.fusion.rule import Draft, Pass, Rule
from fusewright.optimizer.graph.declared_shapes import with_declared_shapes
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.report import Declined, Fusion
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.workload.model import SourceModel


@dataclass(frozen=True)
class Fused:
    model: ir.Model
    """Where quantization and lowering start: sorted, named, typed, with Q/DQ pairs in place."""
    lossless: ir.Model
    """The delivered float model: with the rules that only serve it, and without raising."""
    lossless_path: Path
    """A whole file if `changed`, since its size is then reported."""
    fusions: list[Fusion]
    changed: bool
    drifts: bool
    """The runtime's default optimizations move its outputs by more than rounding."""
    repairs_drift: bool
    """They move the original's, and `lossless` avoids that."""


def fuse(
    source: SourceModel,
    feeds: Sequence[Feed],
    scratch: Path,
    is_faster: Callable[[Path, Path], bool],
    for_this_cpu: bool = True,
    tunes: bool = False,
    declares_shapes: bool = False,
) -> Fused:
    """Apply every rule that keeps the outputs on `feeds`.

    `is_faster(candidate, incumbent)` times two saved models. Files are written under `scratch`.
    `tunes` also times the tuning rules on the float model, which pays where that is the result.
    With `declares_shapes`, the float model has the shapes of all its tensors.
    """
    scratch.mkdir(parents=True, exist_ok=True)
    original = working_copy(source)
    acceptance = Acceptance(original, source.path, feeds, scratch, is_faster)
    shared = acceptance.shared_rules()
    if for_this_cpu:
        skipped = () if tunes else {rule.id for rule in catalogue.TUNING} - catalogue.ALWAYS_TUNED
        final = acceptance.float_model(acceptance.unraised(shared), skipped)
    else:
        final = acceptance.float_model(shared, catalogue.FOR_THIS_CPU)
    lossless = final.draft.model
    if declares_shapes:
        lossless = with_declared_shapes(lossless, uploaded_shapes(source))
    changed = bool(source.dropped_outputs) or any(final.draft.fired.values())
    is_new = changed or declares_shapes
    whole = save_model(lossless, scratch / "fusion" / "model.onnx") if is_new else None
    return Fused(
        model=shared.draft.model,
        lossless=lossless,
        lossless_path=whole or final.path,
        fusions=_report(shared.draft, final.draft) + report_groups(shared.draft.model),
        changed=changed,
        drifts=bool(final.verdict.drifts),
        repairs_drift=bool(shared.verdict.drifts) and final.verdict.repairs(shared.verdict),
    )


def _report(shared: Draft, final: Draft) -> list[Fusion]:
    on_final = [*catalogue.without_raising(), *(rule for rule, _ in catalogue.FINAL)]
    return _fusions(shared, catalogue.RAISING) + _fusions(final, on_final)


def _fusions(draft: Draft, rules: Sequence[Pass | Rule]) -> list[Fusion]:
    remaining = {node.name for node in draft.model.graph.all_nodes()}
    fusions = [
        Fusion(
            rule=rule.id,
            description=rule.description,
            fired=draft.fired[rule.id],
            declined=[
                Declined(node=node, reason=reason)
                for node, reason in draft.declined[rule.id].items()
                if node in remaining
            ],
            left_out=draft.left_out.get(rule.id),
        )
        for rule in rules
    ]
    return [fusion for fusion in fusions if fusion.fired or fusion.declined or fusion.left_out]
