"""The report's notes: what was done and why."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from fusewright.optimizer import artifacts
from fusewright.optimizer.findings import Finding, LossyNote, Note, Withdrawn
from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.graph.query import name_of, standard_opset
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.latency import Timings
from fusewright.optimizer.native.block_products import is_block_product
from fusewright.optimizer.quantization.plan import BLOCKS, INT4, Format
from fusewright.optimizer.report import MAX_DB, ORIGINAL, Fidelity, Layer, Totals
from fusewright.optimizer.reporting.candidates import verdicts_of
from fusewright.optimizer.reporting.reasons import ALREADY
from fusewright.optimizer.reporting.render.precisions import coverage
from fusewright.optimizer.reporting.wording import clause, note
from fusewright.optimizer.runtimes.gpu import Gpu
from fusewright.optimizer.runtimes.providers import allows_tf32
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.selection.benchmark import Benchmark
from fusewright.optimizer.selection.choice import beats, is_much_smaller
from fusewright.optimizer.selection.delivery import Delivery
from fusewright.optimizer.text import series
from fusewright.optimizer.workload.model import SourceModel

_NAMES_SHOWN = 4
_TEMPTING_GAIN = 1.1
# Below this, the noise is a quarter of the signal or more.
USELESS_BELOW_DB = 6


def on_what_was_tried(job: Job, benchmark: Benchmark, layers: Sequence[Layer]) -> Iterator[str]:
    yield from _on_nothing_converted(job, benchmark, layers)
    if isinstance(job.runtime, Gpu):
        yield _on_the_gpu_baseline(benchmark.candidates[0].assessment.fidelity)


def _on_the_gpu_baseline(original: Fidelity) -> str:
    how = (
        "with the provider's defaults, which from Ampere on let float32 layers round their "
        "operands to TF32"
        if allows_tf32()
        else "with TF32 off, as NVIDIA_TF32_OVERRIDE=0 asks, which may be slower than the default"
    )
    sqnr_db = original.metrics["sqnr_db"].value
    is_apart = original.has_float_output and sqnr_db < MAX_DB
    return (
        f"The baseline for speed is the original on the GPU, {how}. The reference for fidelity is "
        "the original on the CPU, in true float32."
    ) + (f" Against it, the baseline itself has {sqnr_db:.0f} dB SQNR." if is_apart else "")


def _on_nothing_converted(job: Job, benchmark: Benchmark, layers: Sequence[Layer]) -> Iterator[str]:
    """Why no converted model was even timed. For one that lost, see `on_the_benchmark`."""
    if any(each.model and not each.is_native for each in benchmark.candidates):
        return
    if job.options.precision == "fp32":
        cause = "the precision 'fp32' asks for lossless fusion only"
    elif not job.workload.roles.calibration:
        cause = "no calibration samples were sent"
    elif not layers:
        cause = "the model has no layer with weights"
    elif all(layer.reason == ALREADY for layer in layers):
        cause = "the model was already quantized when it was uploaded"
    elif all(layer.precision == job.format for layer in layers):
        cause = f"the model was already in {job.format.upper()} when it was uploaded"
    elif job.replay and not job.replay.portable:
        cause = "the plan that was sent converts no layer"
    elif all(layer.reason for layer in layers):
        cause = f"none of the layers can be converted to {job.format.upper()}"
    else:
        cause = f"no {job.format.upper()} model was built"
    yield f"Nothing was quantized in model.onnx: {cause}."


def on_the_layers(layers: Sequence[Layer], totals: Totals, lossy_format: Format) -> Iterator[str]:
    if any(layer.precision != "fp32" or layer.reason for layer in layers):
        yield coverage(layers, totals, lossy_format)
    by_reason = defaultdict(list)
    for layer in layers:
        if layer.reason:
            is_stored = layer.precision == "int8-weights" and layer.reason != ALREADY
            by_reason[layer.reason, "compute" if is_stored else "stay"].append(layer.name)
    for (reason, verb), names in by_reason.items():
        subject = f"1 layer {verb}s" if len(names) == 1 else f"{len(names)} layers {verb}"
        state = (
            "in float" if reason != ALREADY else "as it was" if len(names) == 1 else "as they were"
        )
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        yield f"{subject} {state} ({reason}): {', '.join(names[:_NAMES_SHOWN])}{more}."


def on_the_findings(job: Job, found: Sequence[Finding], is_lossy: bool) -> Iterator[str]:
    for each in found:
        if isinstance(each, Note) and (is_lossy or not isinstance(each, LossyNote)):
            yield note(each, job)
    if is_lossy and job.format == "fp16" and not job.replay:
        yield (
            "The search rounded every float16 tensor, as a GPU does. Most CPUs compute such a "
            "model in float32, and so gain size but no speed."
        )


def on_blockwise_layers(job: Job, delivery: Delivery) -> Iterator[str]:
    """Of those that the runtime computes, and not our kernels."""
    plans = [
        each.candidate.plan
        for each in delivery.models.values()
        if (model := each.candidate.model) and any(map(is_block_product, model.graph.all_nodes()))
    ]
    if job.format == "int8" and any({BLOCKS, INT4} & {*p.layers.values()} for p in plans if p):
        yield (
            "The blockwise layers were chosen at the shapes that were timed. They suit few rows "
            "at a time, as in decoding, and may be slower than float on many, as in a long prompt."
        )


def on_the_fusion(source: SourceModel, fused: Fused) -> Iterator[str]:
    if source.dropped_outputs:
        yield f"These outputs were dropped, as asked: {', '.join(source.dropped_outputs)}."
    for each in fused.fusions:
        if each.left_out:
            yield f"The rule {each.rule} was left out: {each.left_out.rstrip('.')}."
    if fused.drifts:
        yield (
            "The float model's outputs move by more than rounding under ONNX Runtime's default "
            "optimizations, and so do the original's."
        )
    elif fused.repairs_drift:
        yield (
            "ONNX Runtime's default optimizations change the original's outputs on this CPU, as "
            "when its integer kernels saturate. model.fused.onnx avoids that, even where it costs "
            "time, so compare it with the original run without optimizations."
        )


def on_the_interface(job: Job, fused: Fused, delivery: Delivery) -> Iterator[str]:
    """What a caller may notice, read from the very models that are delivered."""
    source = job.workload.source.model
    opset, inputs = standard_opset(source), {name_of(value) for value in source.graph.inputs}
    changes = defaultdict(list)
    for name, delivered in delivery.models.items():
        if delivered.candidate.name == ORIGINAL:
            if job.runtime.amended(job.workload.source.path):
                what = "The shapes of the original's tensors were declared"
                changes[what, ", since the TensorRT provider refuses it without them"].append(name)
            continue
        model = delivered.candidate.model or fused.lossless
        if frozen := len(inputs - {name_of(value) for value in model.graph.inputs}):
            what = f"Weights that were also listed as inputs ({frozen}) were frozen"
            changes[what, ", so callers can no longer override them"].append(name)
        if opset is not None and (raised := standard_opset(model) or 0) > opset:
            changes[f"The opset was raised from {opset} to {raised}", ""].append(name)
    for (what, effect), names in changes.items():
        yield f"{what} in {series(names)}{effect}."


def on_a_missing_native_model(job: Job, benchmark: Benchmark) -> Iterator[str]:
    """A gate that asks for one points to the notes."""
    may_be_lossy = job.options.precision != "fp32" and job.workload.roles.calibration
    if may_be_lossy and job.options.native and not job.options.builds_native:
        yield (
            "No native model is built: the native kernels serve the target 'cpu', "
            "under the precisions 'auto', 'int8' and 'int4'."
        )
    is_wanted = job.options.gate.artifact == artifacts.NATIVE_MODEL
    if is_wanted and not any(each.is_native for each in benchmark.candidates):
        if not job.options.builds_native:
            cause = (
                "it takes 'native', the target 'cpu', and the precision 'auto', 'int8' or 'int4'"
            )
        elif not job.workload.roles.calibration:
            cause = "it takes calibration samples"
        else:
            cause = "no candidate with a layer on the native kernels was found"
        yield f"No native model is delivered: {cause}."


def on_the_benchmark(delivery: Delivery, lossy_format: Format) -> Iterator[str]:
    benchmark = delivery.benchmark
    delivered = delivery.models[artifacts.MODEL].candidate
    is_quantized = delivered.outcome == "quantized"
    withdrawn = {
        each.candidate: each.fault
        for each in delivery.findings
        if isinstance(each, Withdrawn) and each.successor
    }
    for name, fault in withdrawn.items():
        yield f"The candidate '{name}' won, but is not delivered: {clause(fault)}."
    portable = [each for each in benchmark.candidates if each.model and not each.is_native]
    if portable and not is_quantized and not any(each.name in withdrawn for each in portable):
        yield _why_float(portable, delivered, benchmark.timings, lossy_format.upper())
        within = (each for each in portable if not each.shortfalls)
        if small := next((x for x in within if is_much_smaller(x, delivered.size_bytes)), None):
            share = small.size_bytes / delivered.size_bytes
            yield (
                f"'{small.name}' keeps to the budget at {share:.0%} of the size. "
                "If size counts more than speed, ask for the precision 'int8'."
            )
    if benchmark.timings:
        yield from _beyond_the_budget(portable, delivered, benchmark.timings)
    natives = [each.name for each in benchmark.candidates if each.is_native]
    if natives and artifacts.NATIVE_MODEL not in delivery.models:
        yield f"No native model is delivered. {verdicts_of(delivery)[natives[-1]]}"


def _why_float(
    lossy: Sequence[Candidate], delivered: Candidate, timings: Timings | None, name: str
) -> str:
    if timings is None or all(each.shortfalls for each in lossy):
        missed = clause(min(lossy, key=lambda each: each.noise).shortfalls[0])
        return f"No {name} model kept to the budget. For the most accurate, {missed}."
    # INT8 may well beat the original, and still lose to its fusion.
    rival = "the original" if delivered.name == ORIGINAL else "the fused model"
    if any(beats(each.name, delivered.name, timings) for each in lossy if each.shortfalls):
        return f"No {name} model within the budget was clearly faster than {rival}."
    return (
        f"No {name} model was clearly faster than {rival}, at any accuracy, "
        "so none is delivered as model.onnx."
    )


def _beyond_the_budget(
    lossy: Sequence[Candidate], delivered: Candidate, timings: Timings
) -> Iterator[str]:
    """What a looser budget would buy. No budget admits a collapsed channel."""
    gains = {each.name: timings.of(each.name, delivered.name).speedup for each in lossy}
    tempting = [
        each
        for each in lossy
        if each.shortfalls
        and not each.assessment.fidelity.collapsed_channels
        and each.assessment.fidelity.metrics["sqnr_db"].value >= USELESS_BELOW_DB
        and gains[each.name] >= _TEMPTING_GAIN
        and beats(each.name, delivered.name, timings)
        and beats(each.name, ORIGINAL, timings)
    ]
    if tempting:
        fastest = max(tempting, key=lambda each: gains[each.name])
        yield (
            f"A looser budget under 'accuracy' would buy speed: '{fastest.name}' is "
            f"{gains[fastest.name]:.2f}x as fast as model.onnx, "
            f"but {' and '.join(map(clause, fastest.shortfalls))}."
        )
