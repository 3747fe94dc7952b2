"""The report's warnings: what looks wrong, and what would help."""

from collections.abc import Iterator, Sequence

from fusewright.optimizer.findings import Finding, Problem
from fusewright.optimizer.gate.budget import shortfalls
from fusewright.optimizer.graph.bodies import can_carry_out
from fusewright.optimizer.job import Job
from fusewright.optimizer.quantization.eligibility import never_ran
from fusewright.optimizer.quantization.rounding import SAFE
from fusewright.optimizer.report import MAX_DB, NativeVerification, Summary
from fusewright.optimizer.reporting.wording import clause, warning
from fusewright.optimizer.runtimes.gpu import Gpu
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.selection.benchmark import Benchmark
from fusewright.optimizer.selection.delivery import Delivery
from fusewright.optimizer.text import series
from fusewright.optimizer.workload.workload import Workload

# An interval this wide says that a few samples hold most of the noise, and more may lie unseen.
_UNSURE_DB = 6
_ENOUGH_JUDGES = 40


def on_the_samples(workload: Workload) -> Iterator[str]:
    yield from workload.sample_warnings
    if workload.roles.overlap:
        yield (
            "There were too few samples to hold any out, so fidelity was measured on samples "
            "that the ranges were fitted to, and may be too good."
        )


def on_the_findings(
    job: Job, found: Sequence[Finding], verification: NativeVerification | None
) -> Iterator[str]:
    if job.options.precision != "fp32" and not job.workload.roles.calibration:
        native = " and the native kernels" if job.options.builds_native else ""
        yield (
            "No calibration samples were sent, so only lossless fusion was done. "
            f"Send 100 or more real inputs for calibration to unlock {job.format.upper()}{native}."
        )
    yield from (warning(each, job) for each in found if isinstance(each, Problem))
    if verification and (names := ", ".join(x.name for x in verification.layers if not x.passed)):
        yield f"These native kernels failed verification and are not shipped: {names}."


def on_the_target(job: Job, summary: Summary) -> Iterator[str]:
    """What is known, and what is not, where the target is not this CPU."""
    target, is_lossy = job.target, summary.outcome == "quantized"
    obstacle = job.runtime.obstacle
    if job.runtime.is_stand_in:
        yield (
            f"The target '{target.name}' could not be run: it needs {target.needs}. "
            f"{obstacle and f'{obstacle} '}"
            f"Accuracy was judged on {summary.verified_on}. Nothing was timed."
        )
    elif obstacle:
        yield (
            f"TensorRT could not be used, so the CUDA provider ran the models. {obstacle} "
            "That provider computes INT8 layers in float, so these times do not hold for TensorRT."
        )
    engines = job.runtime.engines if isinstance(job.runtime, Gpu) else None
    if engines and engines.refused_profiles:
        yield (
            "The TensorRT provider refused the optimization profile of a model, and then tuned its "
            "engine for the largest call so far. The times may differ from those of an engine for "
            f"the timed shapes. It said: {' '.join(engines.refused_profiles[0].split())[-300:]}"
        )
    was_chosen = is_lossy and job.options.precision == "auto" and not job.replay
    if job.runtime.is_stand_in and was_chosen:
        yield (
            "INT8 was chosen because it keeps to the budget, not because it measured faster. "
            "Time it against model.fused.onnx on the target, or run the job there."
        )
    if is_lossy and job.format == "int8" and target.rules.weights.limit > SAFE.limit:
        yield (
            f"model.onnx is for '{target.name}' only. Its weights use all 8 bits, so on x86 "
            "without VNNI, ONNX Runtime's default kernels can saturate and answer wrongly. "
            "run_model.py avoids that; the target 'cpu' gives a model for every CPU."
        )


def on_the_format(job: Job, summary: Summary, share: float) -> Iterator[str]:
    name, is_lossy = job.format.upper(), summary.outcome == "quantized"
    if job.options.precision not in ("auto", "fp32") and not is_lossy:
        yield f"{name} was asked for, but no layer was converted to it. The notes say why."
    # FP16 and INT4 are chosen for their size.
    if job.format != "int8" and is_lossy and summary.size_ratio >= 1:
        yield (
            f"The {name} model is no smaller than the original: "
            f"{summary.size_ratio:.0%} of its size. The layers show which weights stay in float."
        )
    if job.format != "int8" and is_lossy and share < 0.5:
        yield (
            f"Only {share:.1%} of the weights are in {name}. The others are too sensitive for the "
            "accuracy budget, excluded, or in layers that cannot take it. The layers show which."
        )


def on_unchecked_layers(job: Job, searched: SearchResult, delivery: Delivery) -> Iterator[str]:
    """Those that were converted in a body which the samples are not known to run."""
    # FP16 watches no body, and only stores its weights with an error too small to matter.
    if searched.quantizer is None or job.format == "fp16":
        return
    plans = [each.candidate.plan for each in delivery.models.values()]
    converted = {name for plan in plans if plan for name in plan.quantized}
    found = searched.quantizer.layers
    layers = [each for name in found if name in converted for each in found[name].with_twins]
    ran = searched.quantizer.bodies_that_ran
    if names := [x.name for x in layers if never_ran(x, ran)]:
        yield (
            f"No sample runs the branch or loop that holds {_some(names)}, or none that is held "
            "out, so the accuracy of that part was not checked. Its weights were rounded all the "
            "same. Send more samples that take it, or name its layers under 'exclude'."
        )
    if names := [layer.name for layer in layers if not can_carry_out(layer.within)]:
        yield (
            f"The job cannot see whether the samples run {_some(names)}, within a body in a "
            "loop's body. Where they do not, accuracy was not checked."
        )


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return f"the layer '{names[0]}'{more}"


def on_time(job: Job, summary: Summary) -> Iterator[str]:
    stages = job.clock.cut_short and series(job.clock.cut_short)
    if stages and job.clock.is_bound_by_deadline:
        yield (
            f"The job's deadline cut short {stages}, so this is the best "
            "found until then. A larger FUSEWRIGHT_JOB_TIMEOUT_S on the worker may find more."
        )
    elif stages:
        yield (
            f"The time budget of {job.options.time_budget_s:g} s cut short {stages}, "
            "so this is the best found until then. A larger time_budget_s may find more."
        )
    if summary.noisy:
        yield (
            "The machine was busy: the original, timed against itself, did not come out level. "
            "Run the job on a quiet machine for sharper latencies."
        )


def on_fidelity(job: Job, summary: Summary) -> Iterator[str]:
    if job.workload.has_own_metric:
        return
    sqnr = summary.fidelity.metrics["sqnr_db"]
    low, high = sqnr.interval
    if summary.outcome == "quantized" and sqnr.samples < _ENOUGH_JUDGES and high - low > _UNSURE_DB:
        span = f"between {low:.0f} and {high:.0f}" if low > -MAX_DB else f"below {high:.0f}"
        yield (
            f"The SQNR is only known to lie {span} dB: it rests on "
            f"{sqnr.samples} samples, and a few of them hold most of the error. "
            "Send 100 or more as evaluation samples for a figure to rely on."
        )
    boxes = summary.fidelity.metrics.get("box_f1")
    if boxes and boxes.interval == (0, 1):
        yield "The original detects nothing in the samples. Send images with objects in them."


def on_the_original(job: Job, benchmark: Benchmark, summary: Summary) -> Iterator[str]:
    missed = [*map(clause, shortfalls(job.limits, benchmark.candidates[0].assessment))]
    if missed and job.runtime is not CPU:
        yield (
            f"Even the original, in {summary.verified_on}, strays from its plain run in ONNX "
            f"Runtime: {missed[0]}. The two may read it differently."
        )
    elif missed:
        yield (
            "Even the original, with the runtime's default optimizations, strays from its own "
            f"plain run: {missed[0]}. Its integer ops may saturate."
        )
