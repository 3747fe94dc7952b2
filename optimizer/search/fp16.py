"""The FP16 part of a job: all that fits in float16, and less only where the budget demands it."""

import onnx_ir as ir

from optimizer.calibration.statistics import Statistics
from optimizer.graph.query import name_of
from optimizer.job import Job
from optimizer.layers import find_layers
from optimizer.measure.examiner import Examiner
from optimizer.progress import Stage
from optimizer.quantization.eligibility import EXCLUDED, is_excluded
from optimizer.quantization.half import half_nodes, planned_half_nodes, typed_copy
from optimizer.quantization.masks import reached_by_large_constants
from optimizer.quantization.overflow import measure_peaks, why_float32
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
    if job.replay:
        return Lossy(replay(job.replay, bench), quantizer)
    exclude, masked = job.options.exclude, reached_by_large_constants(model)
    kept = {
        n: EXCLUDED if is_excluded(n, exclude) else why_float32(n, peaks, masked) for n in nodes
    }
    return Lossy(_search(kept, bench), quantizer)


def _search(kept: dict[ir.Node, str | None], bench: Workbench) -> Findings:
    """`kept` has each node that could be in float16, with any reason why it must not."""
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
        float_nodes=[name_of(node) for node in between if kept[node]],
        tensors={},
    )
    findings = Findings(float_reasons=reasons)
    if not planned_half_nodes(bench.quantizer.float_model().model, plan):
        return findings
    tried = [bench.attempt(plan)]
    if tried[0].shortfalls and plan.quantized:
        # What lies between the layers holds few bytes, so it goes back to float32 first.
        plan = plan.model_copy(update={"float_nodes": [*map(name_of, between)]})
        job.tracker.advance(0.3, "Measuring each layer's sensitivity")
        findings.noise = measure_noise([(name, HALF) for name in plan.quantized], plan, bench)
        tried += bisect(plan, size_frontier(plan, findings.noise, bench), bench)
    findings.portable = finalists(tried)
    findings.notes = [
        "The search rounded every float16 tensor, as a GPU does. Most CPUs compute such a model "
        "in float32, and so gain size but no speed."
    ]
    return findings
