"""A comparison's table of layers: those of B, each beside what it stands for in A."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.comparison.matching import match_layers, shared_tensor
from fusewright.optimizer.comparison.pair import Pair, library_for
from fusewright.optimizer.fusion.normalize import working_copy
from fusewright.optimizer.graph.bodies import can_carry_out, graphs_within
from fusewright.optimizer.graph.drafts import save_draft, shelved
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.tensor_sqnr import TensorSqnr, sqnr_of_tensors
from fusewright.optimizer.native.ops import FUSED_OPS_KEY
from fusewright.optimizer.report import Layer, Totals
from fusewright.optimizer.reporting.inventory import (
    Inventory,
    WeightedNode,
    layer_in_name,
    take_inventory,
)
from fusewright.optimizer.reporting.layer_times import time_unrelated, with_epilogue
from fusewright.optimizer.reporting.parts import joined_totals
from fusewright.optimizer.runtimes.session import Feed, Outputs, RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import Tap
from fusewright.optimizer.text import count, series, some_of
from fusewright.optimizer.workload.model import SourceModel

Matches = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class LayerTable:
    layers: list[Layer]
    totals: Totals
    notes: list[str]


@dataclass(frozen=True)
class _Side:
    model: ir.Model
    inventory: Inventory
    library: Path | None

    @classmethod
    def of(cls, source: SourceModel, scratch: Path, known: Collection[str] = ()) -> "_Side":
        model = shelved(working_copy(source), scratch)
        return cls(model, take_inventory(model, known), library_for(source))


def compare_layers(pair: Pair) -> LayerTable:
    tables, has_parts = [], bool(pair.job.workload.parts)
    for part, other in pair.parts:
        name = part.source.file_name if has_parts else None
        tables.append(_table(replace(pair.job, workload=part), other, name))
    return LayerTable(
        [layer for each in tables for layer in each.layers],
        joined_totals([each.totals for each in tables]),
        [*dict.fromkeys(note for each in tables for note in each.notes)],
    )


def _table(job: Job, other: SourceModel, part: str | None) -> LayerTable:
    a = _Side.of(job.workload.source, job.scratch / "layers")
    b = _Side.of(other, job.scratch / "layers", a.inventory.layers)
    old, new = a.inventory.layers, b.inventory.layers
    matches, notes = match_layers(old, new), []
    if lost := sorted(old.keys() - {x for each in matches.values() for x in each}):
        notes.append(
            f"B has no match for {count(len(lost), 'layer')} of {part or 'A'}: {some_of(lost)}. "
            "The table of layers counts those only in its totals."
        )
    before_ms: dict[str, float] = {}
    after_ms: dict[str, float] = {}
    sqnr: dict[str, TensorSqnr] = {}
    if new and (job.clock.elapsed_s > job.clock.budget_s or job.clock.must_finish):
        notes.append("The time budget was spent, so single layers were not timed or judged.")
    elif new:
        try:
            before_ms, after_ms = _times(job, a, b)
            sqnr = _sqnr(job, a, b, matches)
        except (RuntimeRefusalError, MemoryError) as error:
            notes.append(
                f"Single layers could not be measured: {str(error) or 'out of memory':.200}"
            )
    before_bytes, after_bytes = a.inventory.bytes_by_layer(old), b.inventory.bytes_by_layer(new)

    def describe(name: str, layer: WeightedNode) -> Layer:
        twins = matches.get(name, ())
        times = [before_ms[twin] for twin in twins if twin in before_ms]
        return Layer(
            name=name,
            part=part,
            op=_label(layer),
            precision=layer.precision,
            reason=" ".join(_remarks(name, layer, {x: old[x] for x in twins}, sqnr)) or None,
            sqnr_db=sqnr[name].db if name in sqnr else None,
            before_ms=sum(times) if times else None,
            after_ms=after_ms.get(name),
            before_bytes=sum(before_bytes[twin] for twin in twins) if twins else None,
            after_bytes=after_bytes[name],
        )

    totals = Totals(
        before_bytes=a.inventory.nbytes,
        after_bytes=b.inventory.nbytes,
        before_ms=sum(before_ms.values()) or None,
        after_ms=sum(after_ms.values()) or None,
    )
    return LayerTable([describe(*each) for each in new.items()], totals, notes)


def _times(job: Job, *sides: _Side) -> list[dict[str, float]]:
    models = [
        (x.model, x.inventory.layers, save_draft(x.model, job.scratch / "layers")) for x in sides
    ]
    return time_unrelated(job, models, next(filter(None, (x.library for x in sides)), None))


def _sqnr(job: Job, a: _Side, b: _Side, matches: Matches) -> dict[str, TensorSqnr]:
    old, new = a.inventory.layers, b.inventory.layers
    stops = {layer.node for layer in new.values()}
    shown = {
        graph
        for side in (a, b)
        for graph, holders in graphs_within(side.model.graph)
        if can_carry_out(holders)
    }
    tensors = {
        name: tensor
        for name, (twin, *_) in matches.items()
        if {old[twin].node.graph, new[name].node.graph} <= shown
        and (tensor := shared_tensor(old[twin], new[name], stops))
    }
    if not (in_b := dict(tensors.values())):
        return {}
    exact = Tap(a.model, in_b.keys(), job.scratch / "layers", a.library)
    tap = Tap(b.model, {*in_b.values()}, job.scratch / "layers", b.library)

    def lossy(feed: Feed, draw: int) -> Outputs:
        results = tap(feed, draw)
        return {name: results[own] for name, own in in_b.items()}

    maps = {tensors[name][0] for name in tensors if "Conv" in new[name].node.op_type}
    maps -= {*job.workload.source.outputs}
    found = sqnr_of_tensors(exact, lossy, job.workload.roles.held_out, [*in_b], maps)
    return {name: found[tensor] for name, (tensor, _) in tensors.items() if tensor in found}


def _label(layer: WeightedNode) -> str:
    fused = layer.node.metadata_props.get(FUSED_OPS_KEY)
    return fused or "+".join(node.op_type for node in with_epilogue(layer))


def _remarks(
    name: str,
    layer: WeightedNode,
    twins: Mapping[str, WeightedNode],
    sqnr: Mapping[str, TensorSqnr],
) -> Iterator[str]:
    """What the columns would not lead a reader to expect."""
    if not twins:
        yield "No layer of A matches it."
    elif len(twins) > 1 or not (name in twins or layer_in_name(name, twins)):
        yield f"It stands for {series([*twins])} in A."
    if others := {twin.precision for twin in twins.values()} - {layer.precision, "fp32"}:
        yield f"A has it in {series(sorted(each.upper() for each in others))}."
    if name in sqnr and sqnr[name].is_rescaled:
        yield "Its channels are scaled differently in A, which the SQNR allows for."
