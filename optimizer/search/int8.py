"""The INT8 part of a job: calibrate the fused model, search or replay, and verify the kernels."""

from dataclasses import replace

import onnx_ir as ir

from optimizer.graph.query import standard_opset
from optimizer.job import Job
from optimizer.layers import find_layers
from optimizer.measure.examiner import Examiner
from optimizer.native.library import library_problem
from optimizer.native.products import is_int8_layer
from optimizer.progress import Stage
from optimizer.quantization.plan import FLOAT, Plan, Recovery
from optimizer.quantization.prepare import with_float32_weights
from optimizer.report import NativeVerification
from optimizer.search.calibrating import calibrated_bench
from optimizer.search.findings import Findings, Lossy
from optimizer.search.replay import replay
from optimizer.search.search import search
from optimizer.search.verified import with_verified_kernels
from optimizer.search.workbench import Workbench

_PER_CHANNEL_SINCE = 13


def build_int8(job: Job, fused: ir.Model, examiner: Examiner) -> Lossy:
    model = with_float32_weights(fused, job.scratch)
    layers = find_layers(model)
    is_quantized = any(map(is_int8_layer, model.graph))
    if not layers and not is_quantized:
        job.notes.append(
            "Nothing can be quantized: the main graph has no Conv, Gemm or MatMul that "
            "multiplies its input by constant float32 or float16 weights."
        )
        return Lossy()
    if (standard_opset(model) or 0) < _PER_CHANNEL_SINCE:
        job.warnings.append(
            f"INT8 needs opset {_PER_CHANNEL_SINCE}, and the model could not be converted to it. "
            "Export it again at that opset or a later one."
        )
        return Lossy()
    if job.options.builds_native and (problem := library_problem()):
        job.warnings.append(f"No native model is built. {problem}")
        job = replace(job, options=job.options.model_copy(update={"native": False}))

    bench = calibrated_bench(job, model, examiner)
    findings = replay(job.replay, bench) if job.replay else search(bench)
    if is_quantized and job.options.builds_native and not findings.native and not job.replay:
        untouched = Plan(recovery=Recovery(), layers=dict.fromkeys(layers, FLOAT), tensors={})
        as_uploaded = bench.attempt(untouched, native=True)
        findings.native = [as_uploaded] if as_uploaded.is_native else []
    verification = _verify_native(findings, bench)
    return Lossy(findings, bench.quantizer, verification)


def _verify_native(findings: Findings, bench: Workbench) -> NativeVerification | None:
    """Replace the native contender with one that holds verified kernels only."""
    if not findings.native or (plan := findings.native[0].plan) is None:
        return None
    bench.job.tracker.start(Stage.VERIFY, "Verifying the native kernels")
    verified, verification = with_verified_kernels(findings.native[0], plan, bench)
    findings.native = [verified] if verified else []
    return verification
