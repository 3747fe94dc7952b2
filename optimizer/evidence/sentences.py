"""What was done and why, and what would help, in plain sentences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from optimizer import artifacts
from optimizer.delivery import WITHDRAWN, Delivery
from optimizer.evidence.clauses import closeness, ending, series
from optimizer.job import Job
from optimizer.measure.latency import Laps
from optimizer.measure.runtime import CPU
from optimizer.quantization.plan import Format
from optimizer.quantization.rounding import SAFE
from optimizer.report import Gate, Layer, Summary
from optimizer.search.budget import shortfalls
from optimizer.search.choice import beats
from optimizer.search.contender import ORIGINAL, Contender
from optimizer.search.contest import Contest

_NAMES_SHOWN = 4
_TEMPTING_GAIN = 1.1
# Below this, the noise is a quarter of the signal or more.
_USELESS_BELOW_DB = 6
# An interval this wide says that a few samples hold most of the noise, and more may lie unseen.
_UNSURE_DB = 6
_ENOUGH_JUDGES = 40
# Lossless fusion stays above this, unless the original is random or saturates.
_SAME_FROM_DB = 50


def verdict(summary: Summary, gate: Gate, task: str, lossy_format: Format = "int8") -> str:
    pace = "untimed" if summary.speedup is None else f"{_pace(summary.speedup)} the original"
    if summary.outcome == "unchanged" and summary.speedup is None:
        sentence = "The original is delivered unchanged and untimed"
    elif summary.outcome == "unchanged":
        sentence = "Nothing beat the original within the budget, so it is delivered unchanged"
    elif summary.outcome == "fused":
        sentence = f"The fused float model is {pace}"
        if not summary.fidelity.has_float_output:
            sentence += f", with {series(closeness(summary.fidelity, task))}"
        elif summary.sqnr_db >= _SAME_FROM_DB:
            sentence += ", with the same outputs"
    else:
        figures = [*closeness(summary.fidelity, task), f"{summary.size_ratio:.0%} of the size"]
        sentence = f"The {lossy_format.upper()} model is {pace}, with {series(figures)}"
    if summary.speedup is None:
        sentence += "; a stand-in judged it, since its target could not be run"
    if summary.native:
        sentence += f"; with the native kernels it is {_pace(summary.native.speedup)} the original"
    return sentence + ending(gate)


def _pace(speedup: float | None) -> str:
    if speedup is None or 0.97 <= speedup <= 1.03:
        return "about as fast as"
    return (
        f"{speedup:.2f}x as fast as" if speedup > 1 else f"slower, at {speedup:.2f}x the speed of"
    )


def notes(
    contest: Contest, delivery: Delivery, layers: Sequence[Layer], lossy_format: Format = "int8"
) -> Iterator[str]:
    delivered = delivery.models[artifacts.MODEL].contender
    is_quantized = delivered.outcome == "quantized"
    if is_quantized:
        count = sum(layer.precision.startswith(lossy_format) for layer in layers)
        rest = sum(layer.precision != "fp32" for layer in layers) - count
        sentence = f"{count} of {len(layers)} layers with weights are in {lossy_format.upper()}"
        yield sentence + (f", and {rest} at 8 bits." if rest else ".")
    by_reason = defaultdict(list)
    for layer in layers:
        if layer.reason:
            by_reason[layer.reason].append(layer.name)
    for reason, names in by_reason.items():
        subject = "1 layer stays" if len(names) == 1 else f"{len(names)} layers stay"
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        yield f"{subject} in float ({reason}): {', '.join(names[:_NAMES_SHOWN])}{more}."

    withdrawn = {name: why for name, why in delivery.verdicts.items() if why.startswith(WITHDRAWN)}
    for name, why in withdrawn.items():
        yield f"The candidate '{name}' won, but is not delivered: {why.removeprefix(WITHDRAWN)}"
    portable = [each for each in contest.contenders if each.model and not each.is_native]
    if portable and not is_quantized and not withdrawn:
        yield _why_float(portable, delivered, contest.laps)
    if contest.laps:
        yield from _beyond_the_budget(portable, delivered, contest.laps)
    for each in contest.contenders:
        if each.is_native and artifacts.NATIVE_MODEL not in delivery.models:
            yield f"No native model is delivered. {delivery.verdicts[each.name]}"


def _why_float(int8: Sequence[Contender], delivered: Contender, laps: Laps | None) -> str:
    if laps is None or all(each.shortfalls for each in int8):
        best = min(int8, key=lambda each: each.noise)
        return f"No INT8 model kept to the budget. For the most accurate, {best.shortfalls[0]}."
    # INT8 may well beat the original, and still lose to its fusion.
    rival = "the original" if delivered.name == ORIGINAL else "the fused float model"
    if any(beats(each.name, delivered.name, laps) for each in int8 if each.shortfalls):
        return f"No INT8 model within the budget was clearly faster than {rival}."
    return (
        f"No INT8 model was clearly faster than {rival}, at any accuracy, "
        "so model.onnx stays in float."
    )


def _beyond_the_budget(
    int8: Sequence[Contender], delivered: Contender, laps: Laps
) -> Iterator[str]:
    """What a looser budget would buy. No budget admits a collapsed channel."""
    gains = {each.name: laps.timing(each.name, delivered.name).speedup for each in int8}
    tempting = [
        each
        for each in int8
        if each.shortfalls
        and not each.assessment.fidelity.collapsed_channels
        and each.assessment.fidelity.metrics["sqnr_db"].value >= _USELESS_BELOW_DB
        and gains[each.name] >= _TEMPTING_GAIN
        and beats(each.name, delivered.name, laps)
    ]
    if tempting:
        fastest = max(tempting, key=lambda each: gains[each.name])
        yield (
            f"A looser budget under 'accuracy' would buy speed: '{fastest.name}' is "
            f"{gains[fastest.name]:.2f}x as fast as model.onnx, "
            f"but {' and '.join(fastest.shortfalls)}."
        )


def stand_in_warnings(job: Job, summary: Summary) -> Iterator[str]:
    """What is known, and what is not, where the target is not this CPU."""
    target, is_lossy = job.target, summary.outcome == "quantized"
    if job.runtime.is_stand_in:
        yield (
            f"The target '{target.name}' could not be run: it needs {target.needs}. "
            f"Accuracy was judged on {summary.verified_on}. Nothing was timed."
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


def warnings(job: Job, contest: Contest, summary: Summary) -> Iterator[str]:
    if stages := ", ".join(job.clock.cut_short):
        yield (
            f"The time budget of {job.clock.budget_s:g} s cut short {stages}, "
            "so this is the best found until then. A larger time_budget_s may find more."
        )
    if summary.noisy:
        yield (
            "The machine was busy: the original, timed against itself, did not come out level. "
            "Run the job on a quiet machine for sharper latencies."
        )
    if job.options.precision not in ("auto", "fp32") and summary.outcome != "quantized":
        name = job.options.precision.upper()
        yield f"{name} was asked for, but no layer was quantized. The notes and warnings say why."
    yield from _unsure_fidelity(summary)
    boxes = summary.fidelity.metrics.get("box_f1")
    if boxes and boxes.interval == (0, 1):
        yield "The original detects nothing in the samples. Send images with objects in them."
    original = contest.contenders[0].assessment
    missed = shortfalls(job.limits, original)
    if missed and job.runtime is not CPU:
        yield (
            f"Even the original, in {summary.verified_on}, strays from its plain run in ONNX "
            f"Runtime: {missed[0]}. It may draw random numbers, or the two may read it differently."
        )
    elif missed:
        yield (
            "Even the original, with the runtime's default optimizations, strays from its own "
            f"plain run: {missed[0]}. It may draw random numbers, or its integer ops may saturate."
        )


def _unsure_fidelity(summary: Summary) -> Iterator[str]:
    sqnr = summary.fidelity.metrics["sqnr_db"]
    low, high = sqnr.interval
    if summary.outcome == "quantized" and sqnr.samples < _ENOUGH_JUDGES and high - low > _UNSURE_DB:
        yield (
            f"The SQNR is only known to lie between {low:.0f} and {high:.0f} dB: it rests on "
            f"{sqnr.samples} samples, and a few of them hold most of the error. "
            "Send 100 or more as evaluation samples for a figure to rely on."
        )
