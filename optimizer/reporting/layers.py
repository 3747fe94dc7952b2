"""The report's table of layers, as they stand in model.onnx."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.fusion.normalize import working_copy
from fusewright.optimizer.graph.bodies import can_carry_out
from fusewright.optimizer.graph.drafts import save_draft
from fusewright.optimizer.graph.layers import Layer as WeightedLayer
from fusewright.optimizer.graph.layers import find_groups
from fusewright.optimizer.graph.query import is_op, name_of, sole_consumer
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.sqnr import decibels
from fusewright.optimizer.measure.tensor_sqnr import sqnr_of_tensors
from fusewright.optimizer.quantization.plan import FLOAT, WEIGHTS, Form, LayerPlan
from fusewright.optimizer.report import Layer, Totals
from fusewright.optimizer.reporting.inventory import Inventory, take_inventory
from fusewright.optimizer.reporting.layer_times import time_layers
from fusewright.optimizer.reporting.reasons import (
    why_not_chosen,
    why_not_delivered,
    why_out_of_reach,
)
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import Tap
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.selection.verification import Delivered


@dataclass(frozen=True)
class _Side:
    """The model before its conversion, or as delivered."""

    inventory: Inventory
    ms: Mapping[str, float]


def describe_layers(
    job: Job, fused: Fused, result: SearchResult, delivered: Delivered
) -> tuple[list[Layer], Totals]:
    plan, cost_model = delivered.candidate.plan, result.cost_model
    equalization = plan.recovery.equalization if plan else 0.0
    source = result.quantizer.float_model(equalization) if result.quantizer else None
    exact, found = (source.model, source.layers.values()) if source else (None, ())
    searched = {each.name: each for layer in found for each in layer.with_twins}
    # The search knows a twin by the name of the layer that stands for it.
    known_as = {each.name: layer.name for layer in found for each in layer.with_twins}
    before, after = _sides(job, fused, delivered)
    sqnr = _sqnr_of_layers(job, searched, exact, delivered.candidate.model)
    labels = {name_of(group.anchor): group.label for group in find_groups(fused.model)}
    uploaded, read = (
        before.inventory.layers,
        before.inventory.precisions | after.inventory.precisions,
    )
    forms = {
        name: plan.layers.get(known_as.get(name, name), FLOAT) if plan else FLOAT
        for name in uploaded
    }
    # Beside a layer in FP16, one that shares its weights still computes in float32.
    planned = [n for n in forms if forms[n] != FLOAT or (job.format == "fp16" and n in searched)]
    precisions = read | {name: forms[name].precision.value for name in planned}
    # A weight counts as converted only if none of the layers that share it keeps it as it was.
    order = sorted(forms, key=lambda name: precisions[name].startswith(job.format))
    before_bytes = before.inventory.bytes_by_layer(order)
    after_bytes = after.inventory.bytes_by_layer(n for n in order if n in after.inventory.layers)

    def reason(name: str) -> str | None:
        is_stored = job.format == "int8" and forms[name] == WEIGHTS and not uploaded[name].is_table
        if (forms[name] != FLOAT and not is_stored) or job.options.precision == "fp32":
            return None
        if name not in searched and precisions[name] != uploaded[name].precision:
            return None  # FP16 also takes in what lies between the layers that it searches.
        if name not in searched or (precisions[name].startswith("int") and not is_stored):
            return why_out_of_reach(uploaded[name], job.format, was_searched=exact is not None)
        why = why_not_chosen if plan else why_not_delivered
        key = known_as[name]
        return result.float_reasons.get(key) or why(job, searched[key], cost_model)

    def describe(name: str, form: LayerPlan) -> Layer:
        key = known_as.get(name, name)
        noise = cost_model.sensitivity(key, form) if cost_model else _in_format(key, job, result)
        return Layer(
            name=name,
            op=labels.get(name, uploaded[name].node.op_type),
            precision=precisions[name],
            reason=reason(name),
            sqnr_db=sqnr.get(name),
            sensitivity_db=None
            if noise is None
            else float(decibels(np.ones(1), np.array([noise]))[0]),
            before_ms=before.ms.get(name),
            after_ms=after.ms.get(name),
            before_bytes=before_bytes[name],
            after_bytes=after_bytes.get(name),
        )

    totals = Totals(
        before_bytes=before.inventory.nbytes,
        after_bytes=after.inventory.nbytes,
        before_ms=sum(before.ms.values()) or None,
        after_ms=sum(after.ms.values()) or None,
    )
    return [describe(name, form) for name, form in forms.items()], totals


def _sides(job: Job, fused: Fused, delivered: Delivered) -> tuple[_Side, _Side]:
    """A model that was not converted is its own `before`, with names for its nodes."""
    candidate = delivered.candidate
    is_original = candidate.outcome == "unchanged" and fused.changed
    model = working_copy(job.workload.source) if is_original else fused.model
    before = take_inventory(model)
    after = take_inventory(candidate.model, before.layers) if candidate.model else before
    if job.clock.is_late or not (job.runtime.guides_search and before.layers):
        return _Side(before, {}), _Side(after, {})
    is_saved = model is fused.lossless
    path = fused.lossless_path if is_saved else save_draft(model, job.scratch)
    try:
        times = time_layers(
            job, model, before.layers, [path, delivered.path] if candidate.model else [path]
        )
    except RuntimeRefusalError:  # A target's runtime may run the result, but not its fused source.
        times = [{}]
    return _Side(before, times[0]), _Side(after, times[-1])


def _in_format(name: str, job: Job, result: SearchResult) -> float | None:
    """The noise of the layer alone in the format that was asked for."""
    return result.noise.get((name, LayerPlan(precision=Form(job.format))))


def _sqnr_of_layers(
    job: Job, layers: Mapping[str, WeightedLayer], exact: ir.Model | None, lossy: ir.Model | None
) -> dict[str, float]:
    if job.clock.is_late or not (layers and exact and lossy):
        return {}
    outputs = {
        name: _judged_output(layer) for name, layer in layers.items() if can_carry_out(layer.within)
    }
    names, runtime = [*dict.fromkeys(outputs.values())], job.runtime
    taps = (
        Tap(exact, names, job.scratch),
        Tap(lossy, names, job.scratch, None, CPU if runtime is CPU else job.target.stand_in),
    )
    sqnr = sqnr_of_tensors(*taps, job.workload.roles.held_out, names)
    return {name: sqnr[output].db for name, output in outputs.items() if output in sqnr}


def _judged_output(layer: WeightedLayer) -> str:
    """A residual branch is clipped where the ReLU after its Add would discard it anyway."""
    add = sole_consumer(layer.output)
    relu = sole_consumer(add.outputs[0]) if add is not None and is_op(add, "Add") else None
    return name_of(relu.outputs[0] if relu is not None and is_op(relu, "Relu") else layer.output)
