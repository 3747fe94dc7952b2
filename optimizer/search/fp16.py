"""The FP16 part of a job: all that fits in float16, and less only where the budget demands it."""

import math

import onnx_ir as ir

from optimizer.calibration.statistics import Statistics
from optimizer.graph.query import name_of
from optimizer.job import Job
from optimizer.layers import find_layers
from optimizer.measure.examiner import Examiner
from optimizer.progress import Stage
from optimizer.quantization.eligibility import EXCLUDED, is_excluded
from optimizer.quantization.growth import Growth, counting_inputs
from optimizer.quantization.half import half_nodes, planned_half_nodes, typed_copy
from optimizer.quantization.masks import reached_by_large_constants
from optimizer.quantization.overflow import measure_peaks, room_to_grow, why_float32
from optimizer.quantization.plan import FLOAT, HALF, Plan, Recovery
from optimizer.quantization.quantizer import Quantizer
from optimizer.quantization.tied import untied
from optimizer.search.calibrating import while_time_lasts
from optimizer.search.descent import bisect, finalists
from optimizer.search.findings import Findings, Lossy
from optimizer.search.replay import replay
from optimizer.search.sensitivity import measure_noise
from optimizer.search.storage import size_frontier
from optimizer.search.workbench import Workbench


def build_fp16(job: Job, fused: ir.Model, examiner: Examiner) -> Lossy:
    model = typed_copy(untied(fused))
    nodes = half_nodes(model, find_layers(model, tables=True).values())
    if not nodes:
        job.notes.append(
            "Nothing can be stored in FP16: no layer of the main graph has float32 weights."
        )
        return Lossy()
    peaks, samples = measure_peaks(model, nodes, while_time_lasts(job), job.scratch)
    quantizer = Quantizer(model, Statistics({}, {}, samples), list, job.scratch, tables=True)
    bench = Workbench(job, quantizer, examiner, calibration_s=0)
    growth = Growth(model, counting_inputs(model, peaks))
    if job.replay:
        findings = replay(job.replay, bench)
        if plan := job.replay.portable:
            _warn_of_growth(job, room_to_grow(planned_half_nodes(model, plan), peaks, growth))
        return Lossy(findings, quantizer)
    exclude, masked = job.options.exclude, reached_by_large_constants(model)
    wide = [node for node in nodes if growth.needs_float32(node)]
    kept = {n: why_float32(n, peaks, masked) for n in nodes}
    # Their activations stay in float32 anyway, so only their constants have to fit.
    kept |= {n: why_float32(n, {}, ()) for n in wide}
    kept |= {n: EXCLUDED for n in nodes if is_excluded(n, exclude)}
    return Lossy(_search(kept, wide, bench), quantizer)


def _warn_of_growth(job: Job, room: float) -> None:
    """A stored plan is rebuilt as it is, even one that a search would no longer make."""
    if math.isinf(room):
        return
    feed = job.roles.calibration[0].load()
    axes = [
        (name_of(value), axis, feed[name_of(value)].shape[axis])
        for value in job.source.model.graph.inputs
        for axis, size in enumerate(value.shape or ())
        if name_of(value) in feed and not (isinstance(size, int) and size > 0)
    ]
    length = ""
    if axes:
        name, axis, size = max(axes, key=lambda each: each[2])
        length = f", which is about {room * size:,.0f} along axis {axis} of '{name}'"
    job.warnings.append(
        "The plan keeps values in float16 that grow with the input's length. They may overflow "
        f"on inputs over {room:.3g} times as long as the samples{length}. "
        "Run the job without the plan to keep them in float32."
    )


def _search(kept: dict[ir.Node, str | None], wide: list[ir.Node], bench: Workbench) -> Findings:
    """`kept` has each node that could be in float16, with any reason why it must not.

    The `wide` ones compute in float32 too, but may store their weights in float16.
    """
    job, layers = bench.job, bench.quantizer.layers
    job.tracker.start(Stage.QUANTIZE, "Converting to float16")
    reasons = {name: "its types are not known" for name in layers if layers[name].node not in kept}
    for name, layer in layers.items():
        if why := next(filter(None, map(kept.get, layer.nodes)), None):
            reasons[name] = why
    in_layers = {node for layer in layers.values() for node in layer.nodes}
    between = [node for node in kept if node not in in_layers]
    plan = Plan(
        format="fp16",
        recovery=Recovery(),
        layers={name: FLOAT if name in reasons else HALF for name in layers},
        float_nodes=_names(*(node for node in between if kept[node]), *wide),
        tensors={},
    )
    findings = Findings(float_reasons=reasons)
    if not plan.quantized and not planned_half_nodes(bench.quantizer.float_model().model, plan):
        return findings
    tried = [bench.attempt(plan)]
    if tried[0].shortfalls and plan.quantized:
        # What lies between the layers holds few bytes, so it goes back to float32 first.
        plan = plan.model_copy(update={"float_nodes": _names(*between, *wide)})
        job.tracker.advance(0.3, "Measuring each layer's sensitivity")
        findings.noise = measure_noise([(name, HALF) for name in plan.quantized], plan, bench)
        tried += bisect(plan, size_frontier(plan, findings.noise, bench), bench)
    findings.portable = finalists(tried)
    findings.notes = [
        "The search rounded every float16 tensor, as a GPU does. Most CPUs compute such a model "
        "in float32, and so gain size but no speed."
    ]
    if stored := [name for name in plan.quantized if layers[name].node in wide]:
        findings.notes.append(
            "Some values grow or shrink with a dynamic axis. The layers that read them, such as "
            f"'{stored[0]}', compute in float32 and use float16 only to store their weights."
        )
    return findings


def _names(*nodes: ir.Node) -> list[str]:
    return list(dict.fromkeys(map(name_of, nodes)))
