"""The INT4 part of a job: the smallest model within the budget, with sensitive layers at 8 bits."""

import onnx_ir as ir

from optimizer.clock import Phase
from optimizer.fusion.opset import raise_opset
from optimizer.fusion.rule import RuleFailedError, contained_failures
from optimizer.graph.query import standard_opset
from optimizer.job import Job
from optimizer.layers import find_layers
from optimizer.measure.examiner import Examiner
from optimizer.progress import Stage
from optimizer.quantization.eligibility import storage_forms, unexercised_layers, unstorable_layers
from optimizer.quantization.half import typed_copy
from optimizer.quantization.plan import FLOAT, INT4, Plan, Recovery
from optimizer.quantization.prepare import with_float32_weights
from optimizer.quantization.tied import untied
from optimizer.search.calibrating import calibrated_bench
from optimizer.search.descent import bisect, finalists
from optimizer.search.findings import Findings, Lossy
from optimizer.search.recovery import WEIGHT_STEPS, Recoverer
from optimizer.search.replay import replay
from optimizer.search.sensitivity import measure_noise
from optimizer.search.storage import size_frontier
from optimizer.search.workbench import Workbench

_BLOCKS_SINCE = 21
# A few layers make much of the noise, so this much size buys accuracy cheaply at any budget.
_SPARE_SIZE = 1.1


def build_int4(job: Job, fused: ir.Model, examiner: Examiner) -> Lossy:
    model = untied(with_float32_weights(fused, job.scratch))
    layers = find_layers(model, tables=True).values()
    if not any(INT4 in storage_forms(each, job.target.rules) for each in layers):
        rules = job.target.rules
        depth = f" whose depth is a multiple of {min(rules.int4_blocks)}"
        job.notes.append(
            "Nothing can be stored in INT4: the main graph has no Gemm or MatMul with constant "
            f"weights{'' if rules.int4_by_channel else depth}"
            f"{', and no embedding table' if rules.integer_tables else ''}. "
            "Use precision 'int8' or 'fp16'."
        )
        return Lossy()
    if (before := standard_opset(model) or 0) < _BLOCKS_SINCE:
        try:
            with contained_failures():
                raise_opset(model, _BLOCKS_SINCE)
        except RuleFailedError as error:
            job.warnings.append(
                f"INT4 needs opset {_BLOCKS_SINCE}, and the model could not be converted to it "
                f"({error}). Export it again at that opset or a later one."
            )
            return Lossy()
    bench = calibrated_bench(job, typed_copy(model), examiner)
    findings = replay(job.replay, bench) if job.replay else _search(bench)
    if before < _BLOCKS_SINCE:
        findings.notes.append(f"INT4 needs opset {_BLOCKS_SINCE}, so model.onnx has that one.")
    findings.notes.append("ONNX Runtime reads INT4 from release 1.19 on.")
    return Lossy(findings, bench.quantizer)


def _search(bench: Workbench) -> Findings:
    job, layers = bench.job, bench.quantizer.layers
    job.tracker.start(Stage.QUANTIZE, "Quantizing the weights")
    reasons = unstorable_layers(layers, job.options.exclude, job.target.rules)
    forms = {n: storage_forms(layers[n], job.target.rules) for n in layers if n not in reasons}
    smallest = {name: forms[name][0] if name in forms else FLOAT for name in layers}
    if INT4 not in smallest.values():
        return Findings(float_reasons=reasons)
    unfitted = list(unexercised_layers(layers, bench.unexercised))
    recoverer = Recoverer(bench, WEIGHT_STEPS)
    plan = Plan(
        format="int4", recovery=Recovery(), layers=smallest, unexercised=unfitted, tensors={}
    )
    plan = recoverer.recover(plan, Phase.RECOVERY)

    job.tracker.advance(0.55, "Measuring each layer's sensitivity")
    noise = measure_noise([(name, form) for name in forms for form in forms[name]], plan, bench)
    job.tracker.advance(0.8, "Searching for the smallest plan within the budget")
    points = size_frontier(plan, noise, bench)
    cheap = sum(point.cost <= _SPARE_SIZE * points[0].cost for point in points)
    tried = bisect(plan, points[cheap - 1 :], bench) or [bench.attempt(plan)]
    return Findings(finalists(tried), [], reasons, notes=[*recoverer.notes()], noise=noise)
