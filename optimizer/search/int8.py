"""The INT8 part of a job: calibrate the fused model, search or replay, and verify the kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import onnx_ir as ir

from optimizer.clock import Phase
from optimizer.graph.query import standard_opset
from optimizer.intake.types import feeds_of
from optimizer.job import Job
from optimizer.layers import find_layers
from optimizer.measure.examiner import Examiner
from optimizer.measure.profile import Profiler
from optimizer.measure.session import Feed, RuntimeRefusalError
from optimizer.native.build import build_native
from optimizer.native.library import library_problem
from optimizer.native.products import is_int8_layer
from optimizer.progress import Stage
from optimizer.quantization.eligibility import is_excluded
from optimizer.quantization.plan import FLOAT, Kernel, Plan, Recovery
from optimizer.quantization.prepare import with_float32_weights
from optimizer.quantization.quantizer import Quantizer, calibrate
from optimizer.report import NativeVerification
from optimizer.search.replay import replay
from optimizer.search.search import Findings, search
from optimizer.search.workbench import Workbench

_FEWEST_CALIBRATION_SAMPLES = 8
# Ranges have long settled by then.
_MOST_SAMPLES = 4000
_VERIFICATION_SAMPLES = 2
_PER_CHANNEL_SINCE = 13


@dataclass
class Int8Result:
    findings: Findings = field(default_factory=Findings)
    quantizer: Quantizer | None = None
    verification: NativeVerification | None = None


def build_int8(job: Job, fused: ir.Model, examiner: Examiner) -> Int8Result:
    """A model that defeats the quantizer still gets its lossless fusion, and a warning."""
    if job.options.precision == "fp32" or not _has_samples(job):
        return Int8Result()
    try:
        return _build(job, fused, examiner)
    except RuntimeRefusalError as error:
        # This raises if a sample is at fault, and names it.
        job.examiner(fused, job.roles.calibration, "calibration")
        job.warnings.append(f"ONNX Runtime refused the INT8 model, so none is delivered: {error}")
        return Int8Result()


def _build(job: Job, fused: ir.Model, examiner: Examiner) -> Int8Result:
    _warn_of_idle_exclusions(job, fused)
    model = with_float32_weights(fused, job.scratch)
    layers = find_layers(model)
    is_quantized = any(map(is_int8_layer, model.graph))
    if not layers and not is_quantized:
        job.notes.append(
            "Nothing can be quantized: the main graph has no Conv, Gemm or MatMul that "
            "multiplies its input by constant float32 or float16 weights."
        )
        return Int8Result()
    if (standard_opset(model) or 0) < _PER_CHANNEL_SINCE:
        job.warnings.append(
            f"INT8 needs opset {_PER_CHANNEL_SINCE}, and the model could not be converted to it. "
            "Export it again at that opset or a later one."
        )
        return Int8Result()
    if job.options.native and (problem := library_problem()):
        job.warnings.append(f"No native model is built. {problem}")
        job = replace(job, options=job.options.model_copy(update={"native": False}))

    job.tracker.start(Stage.CALIBRATE, f"Calibrating on {len(job.roles.calibration)} samples")
    expected, started = min(len(job.roles.calibration), _MOST_SAMPLES), job.clock.elapsed_s
    statistics = calibrate(model, _while_time_lasts(job), expected, job.scratch)
    calibration_s = job.clock.elapsed_s - started
    used = job.roles.calibration[: statistics.samples]
    quantizer = Quantizer(model, statistics, lambda: feeds_of(used), job.scratch, examiner.inner)
    profiler = Profiler.for_layers(
        model, layers, job.timing_feeds, job.options.threads, job.scratch
    )
    bench = Workbench(job, quantizer, examiner, profiler, calibration_s)
    findings = replay(job.replay, bench) if job.replay else search(bench)
    if is_quantized and job.options.native and not findings.native and not job.replay:
        untouched = Plan(recovery=Recovery(), layers=dict.fromkeys(layers, FLOAT), tensors={})
        as_uploaded = bench.attempt(untouched, native=True)
        findings.native = [as_uploaded] if as_uploaded.is_native else []
    verification = _verify_native(findings, bench)
    quantizer.release()
    return Int8Result(findings, quantizer, verification)


def _has_samples(job: Job) -> bool:
    if not job.roles.calibration:
        job.warnings.append(
            "No calibration samples were sent, so only lossless fusion was done. "
            "Send 100 or more real inputs for calibration to unlock INT8 and the native kernels."
        )
    return bool(job.roles.calibration)


def _warn_of_idle_exclusions(job: Job, fused: ir.Model) -> None:
    for pattern in job.options.exclude:
        if not any(is_excluded(node, [pattern]) for node in fused.graph):
            job.warnings.append(
                f"'{pattern}' is excluded, but matches no node of the fused model. "
                "Use an op type, or a name from the report's layers."
            )


def _while_time_lasts(job: Job) -> Iterator[Feed]:
    samples = job.roles.calibration[:_MOST_SAMPLES]
    if job.replay:
        samples = samples[: job.replay.calibration_samples]
    for done, sample in enumerate(samples):
        may_stop = done >= _FEWEST_CALIBRATION_SAMPLES and not job.replay
        if may_stop and not job.clock.allows(Phase.CALIBRATION):
            return
        job.tracker.advance(done / len(samples))
        yield sample.load()


def _verify_native(findings: Findings, bench: Workbench) -> NativeVerification | None:
    """Replace the native contender with one that holds verified kernels only."""
    if not findings.native or (plan := findings.native[0].plan) is None:
        return None
    job = bench.job
    job.tracker.start(Stage.VERIFY, "Verifying the native kernels")
    feeds = list(islice(feeds_of(job.roles.held_out), _VERIFICATION_SAMPLES))
    built = build_native(
        bench.quantizer.build(plan.for_native_kernels()),
        feeds,
        job.scratch,
        job.options.threads,
        plan.nodes_on(Kernel.RUNTIME),
        plan.nodes_on(Kernel.WINOGRAD),
    )
    if failed := [check.name for check in built.verification.layers if not check.passed]:
        job.warnings.append(
            f"These native kernels failed verification and are not shipped: {', '.join(failed)}."
        )
        findings.native = [bench.judge(plan, built.model, native=True)] if built.model else []
    return built.verification
