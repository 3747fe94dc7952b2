"""The FP16 part of a job: all that fits in float16, and less only where the budget demands it."""

import math
from dataclasses import replace

import onnx_ir as ir

from fusewright.optimizer.calibration.statistics import Statistics
from fusewright.optimizer.findings import MayOverflow, NothingToConvert, OnlyStoredInHalf
from fusewright.optimizer.graph.float16 import typed_copy
from fusewright.optimizer.graph.layers import every_layer
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.quantization.eligibility import EXCLUDED, is_excluded
from fusewright.optimizer.quantization.growth import Growth, counting_inputs
from fusewright.optimizer.quantization.half import half_nodes, planned_half_nodes
from fusewright.optimizer.quantization.masks import reached_by_large_constants
from fusewright.optimizer.quantization.overflow import measure_peaks, room_to_grow, why_float32
from fusewright.optimizer.quantization.plan import FLOAT, HALF, Plan, Recovery
from fusewright.optimizer.quantization.quantizer import Quantizer
from fusewright.optimizer.quantization.tied import untied
from fusewright.optimizer.search.bisection import bisect, finalists
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.calibrating import while_time_lasts
from fusewright.optimizer.search.formats.size import size_frontier
from fusewright.optimizer.search.replay import replay
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.search.sensitivity import measure_noise
from fusewright.optimizer.workload.samples import Sample, every_feed_of
from fusewright.optimizer.workload.workload import Workload


def search_fp16(job: Job, fused: ir.Model, evaluator: Evaluator) -> SearchResult:
    model = typed_copy(untied(fused))
    nodes = half_nodes(model, (layers := every_layer(model)).values())
    if not nodes and not layers:
        return SearchResult(findings=[NothingToConvert()])
    used: list[Sample] = []
    peaks = measure_peaks(model, nodes, every_feed_of(while_time_lasts(job, used)), job.scratch)
    quantizer = Quantizer(model, Statistics({}, {}, len(used)), list, job.scratch)
    builder = Builder(job, quantizer, evaluator, calibration_s=0)
    growth = Growth(model, counting_inputs(model, peaks))
    if job.replay:
        result = replay(job.replay, builder)
        if plan := job.replay.portable:
            room = room_to_grow(planned_half_nodes(model, plan), peaks, growth)
            if room < math.inf:  # A plan is rebuilt as it is, even one that no search would make.
                result.findings.append(MayOverflow(room, _longest_dynamic_axis(job.workload)))
        return replace(result, quantizer=quantizer)
    exclude, masked = job.options.exclude, reached_by_large_constants(model)
    wide = [node for node in nodes if growth.needs_float32(node)]
    # What a body computes is not watched for overflow.
    inner = [layer for layer in layers.values() if layer.within]
    wide += [layer.node for layer in inner]
    kept = {n: why_float32(n, peaks, masked) for n in nodes}
    # Their activations stay in float32 anyway, so only their constants have to fit.
    kept |= {n: why_float32(n, {}, ()) for n in wide}
    kept |= {n: EXCLUDED for n in nodes if is_excluded(n, exclude)}
    kept |= {
        x.node: EXCLUDED for x in inner if any(is_excluded(n, exclude) for n in (x.node, *x.within))
    }
    return replace(_search(kept, wide, builder), quantizer=quantizer)


def _longest_dynamic_axis(workload: Workload) -> tuple[str, int, int] | None:
    feed = workload.roles.calibration[0].load()
    axes = (
        (name_of(value), axis, feed[name_of(value)].shape[axis])
        for value in workload.source.model.graph.inputs
        for axis, size in enumerate(value.shape or ())
        if name_of(value) in feed and not (isinstance(size, int) and size > 0)
    )
    return max(axes, key=lambda each: each[2], default=None)


def _search(kept: dict[ir.Node, str | None], wide: list[ir.Node], builder: Builder) -> SearchResult:
    """`kept` has each node that could be in float16, with any reason why it must not.

    The `wide` ones compute in float32 too, but may store their weights in float16.
    """
    job, layers = builder.job, builder.quantizer.layers
    job.tracker.start(Stage.QUANTIZE, "Converting to float16")
    reasons = {name: "its types are not known" for name in layers if layers[name].node not in kept}
    for name, layer in layers.items():
        if why := next(filter(None, map(kept.get, layer.nodes)), None):
            reasons[name] = why
    in_layers = {n for layer in layers.values() for each in layer.with_twins for n in each.nodes}
    between = [node for node in kept if node not in in_layers]
    plan = Plan(
        format="fp16",
        recovery=Recovery(),
        layers={name: FLOAT if name in reasons else HALF for name in layers},
        float_nodes=_names(*(node for node in between if kept[node]), *wide),
        tensors={},
    )
    result = SearchResult(float_reasons=reasons)
    if not plan.quantized and not planned_half_nodes(builder.quantizer.float_model().model, plan):
        return result
    tried = [builder.attempt(plan)]
    if tried[0].shortfalls and plan.quantized:
        # What lies between the layers holds few bytes, so it goes back to float32 first.
        plan = plan.model_copy(update={"float_nodes": _names(*between, *wide)})
        job.tracker.advance(0.3, "Measuring each layer's sensitivity")
        result.noise = measure_noise([(name, HALF) for name in plan.quantized], plan, builder)
        tried += bisect(plan, size_frontier(plan, result.noise, builder), builder)
    result.portable = finalists(tried)
    if stored := [
        name for name in plan.quantized if layers[name].node in wide and not layers[name].within
    ]:
        result.findings.append(OnlyStoredInHalf(stored[0]))
    return result


def _names(*nodes: ir.Node) -> list[str]:
    return list(dict.fromkeys(map(name_of, nodes)))
