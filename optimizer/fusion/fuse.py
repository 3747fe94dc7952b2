"""Fusion from start to end: rewrite, check, and leave out any rule that fails the check."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from optimizer.errors import UnsupportedModelError
from optimizer.fusion import catalogue
from optimizer.fusion.build import build
from optimizer.fusion.check import LosslessCheck
from optimizer.fusion.groups import report_groups
from optimizer.fusion.normalize import FREEZE_WEIGHTS, working_copy
from optimizer.fusion.rule import Draft, RuleFailedError
from optimizer.graph.files import save_model
from optimizer.graph.query import name_of, standard_opset
from optimizer.intake.types import SourceModel
from optimizer.measure.session import Feed
from optimizer.report import Declined, Fusion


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
) -> Fused:
    """Apply every rule that keeps the outputs on `feeds`.

    `is_faster(candidate, incumbent)` times two saved models. Files are written under `scratch`.
    """
    scratch = scratch / "fusion"
    scratch.mkdir(parents=True, exist_ok=True)
    original = working_copy(source)
    check = LosslessCheck(original, source.path, feeds, scratch)
    path = scratch / "shared" / "model.onnx"
    draft, left_out = _build_verified(original, check, path)
    model = draft.model
    fusions = _report(draft, left_out)
    notes = _notes(source, draft, left_out)
    return Fused(
        model=model,
        lossless=draft.model,
        lossless_path=path,
        fusions=fusions + report_groups(model),
        notes=notes,
        changed=any(draft.fired.values()) or len(source.outputs) < len(source.model.graph.outputs),
    )


def _build_verified(
    original: ir.Model, check: LosslessCheck, path: Path
) -> tuple[Draft, dict[str, str]]:
    """The draft, saved at `path`, and why each rule that it does without was left out."""

    def attempt(rule_ids: Sequence[str]) -> tuple[Draft | None, str]:
        try:
            draft = build(original, rule_ids, path.parent)
        except RuleFailedError as error:
            return None, str(error)
        fault = check.fault_of(draft.model, save_model(draft.model, path))
        return (None, fault) if fault else (draft, "")

    enabled = [rule.id for rule in catalogue.SHARED]
    left_out: dict[str, str] = {}
    while True:
        draft, fault = attempt(enabled)
        if draft is not None:
            return draft, left_out
        faults = {len(enabled): fault}

        def fails(count: int, faults: dict[int, str] = faults) -> bool:
            faults[count] = attempt(enabled[:count])[1]
            return bool(faults[count])

        count = bisect_left(range(len(enabled)), True, key=fails)
        if count == 0:
            raise UnsupportedModelError(f"The model changes when it is only saved: {faults[0]}.")
        left_out[enabled.pop(count - 1)] = faults[count]


def _report(draft: Draft, left_out: dict[str, str]) -> list[Fusion]:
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
            left_out=left_out.get(rule.id),
        )
        for rule in catalogue.SHARED
    ]
    return [fusion for fusion in fusions if fusion.fired or fusion.declined or fusion.left_out]


def _notes(source: SourceModel, draft: Draft, left_out: dict[str, str]) -> list[str]:
    notes = []
    if frozen := draft.fired[FREEZE_WEIGHTS.id]:
        notes.append(
            f"Weights that were also listed as inputs ({len(frozen)}) were frozen, "
            "so callers can no longer override them."
        )
    before, after = standard_opset(source.model), standard_opset(draft.model)
    if before is not None and before != after:
        notes.append(f"The opset was raised from {before} to {after}.")
    names = (name_of(value) for value in source.model.graph.outputs)
    if dropped := [name for name in names if name not in source.outputs]:
        notes.append(f"These outputs were dropped, as asked: {', '.join(dropped)}.")
    notes += [f"The rule {rule} was left out: {why.rstrip('.')}." for rule, why in left_out.items()]
    return notes
