"""Fusion from start to end: rewrite, check, and leave out any rule that fails the check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.acceptance import Acceptance, Verified
from fusewright.optimizer.fusion.groups import report_groups
from fusewright.optimizer.fusion.normalize import working_copy
from fusewright.optimizer.fusion.rule import Draft
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.report import Declined, Fusion
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.workload.model import SourceModel


@dataclass(frozen=True)
class Fused:
    model: ir.Model
    """Where quantization and lowering start: sorted, named, typed, with Q/DQ pairs in place."""
    lossless: ir.Model
    """`model`, with the rules that only serve the delivered float model."""
    lossless_path: Path
    fusions: list[Fusion]
    notes: list[str]
    changed: bool


def fuse(
    source: SourceModel,
    feeds: Sequence[Feed],
    scratch: Path,
    is_faster: Callable[[Path, Path], bool],
    for_this_cpu: bool = True,
) -> Fused:
    """Apply every rule that keeps the outputs on `feeds`.

    `is_faster(candidate, incumbent)` times two saved models. Files are written under `scratch`.
    """
    scratch = scratch / "fusion"
    scratch.mkdir(parents=True, exist_ok=True)
    original = working_copy(source)
    acceptance = Acceptance(original, source.path, feeds, scratch, is_faster)
    shared = acceptance.shared_rules()
    final = acceptance.float_model(shared, () if for_this_cpu else catalogue.FOR_THIS_CPU)
    drops_outputs = len(original.graph.outputs) < len(source.model.graph.outputs)
    return Fused(
        model=shared.draft.model,
        lossless=final.draft.model,
        lossless_path=final.path,
        fusions=_report(final.draft) + report_groups(shared.draft.model),
        notes=_notes(source, shared, final),
        changed=drops_outputs or any(final.draft.fired.values()),
    )


def _report(draft: Draft) -> list[Fusion]:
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
        for rule in (*catalogue.SHARED, *(rule for rule, _ in catalogue.FINAL))
    ]
    return [fusion for fusion in fusions if fusion.fired or fusion.declined or fusion.left_out]


def _notes(source: SourceModel, shared: Verified, final: Verified) -> list[str]:
    draft, notes = final.draft, []
    names = (name_of(value) for value in source.model.graph.outputs)
    if dropped := [name for name in names if name not in source.outputs]:
        notes.append(f"These outputs were dropped, as asked: {', '.join(dropped)}.")
    for rule, reason in draft.left_out.items():
        notes.append(f"The rule {rule} was left out: {reason.rstrip('.')}.")
    if final.verdict.drifts:
        notes.append(
            "The float model's outputs move by more than rounding under ONNX Runtime's default "
            "optimizations, and so do the original's."
        )
    elif shared.verdict.drifts and final.verdict.repairs(shared.verdict):
        notes.append(
            "ONNX Runtime's default optimizations change the original's outputs on this CPU, as "
            "when its integer kernels saturate. model.fused.onnx avoids that, even where it costs "
            "time, so compare it with the original run without optimizations."
        )
    return notes
