"""The choice among the contenders, and the reason why each won or lost."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.latency import PROMISING, WIN, Timings
from fusewright.optimizer.search.candidate import FUSED, ORIGINAL, Candidate
from fusewright.optimizer.selection.benchmark import Benchmark, retime


@dataclass(frozen=True)
class Choice:
    portable: Candidate
    native: Candidate | None
    verdicts: dict[str, str]
    """By contender name."""


def choose(job: Job, benchmark: Benchmark) -> Choice:
    candidates, timings = benchmark.candidates, benchmark.timings
    if timings is None or job.format != "int8":
        return _choose_by_rank(job, benchmark)
    lossless = lossless_choice(job, benchmark)
    quantized = [each for each in candidates if each.model and not each.is_native]
    within = [each for each in quantized if not each.shortfalls]
    if job.is_format_demanded and quantized:
        portable = _best(within, timings) if within else min(quantized, key=lambda each: each.noise)
    else:
        winners = [each for each in within if beats(each.name, ORIGINAL, timings)]
        portable = _best([lossless, *winners], timings)

    native = next((each for each in candidates if each.is_native), None)
    if native and not job.is_format_demanded:
        is_fit = not native.shortfalls and beats(native.name, ORIGINAL, timings)
        native = native if is_fit and _is_faster(job, native, portable, timings) else None
    verdicts = {each.name: _verdict(each, portable, native, timings) for each in candidates}
    return Choice(portable, native, verdicts)


def _choose_by_rank(job: Job, benchmark: Benchmark) -> Choice:
    """Where speed is unknown or not the aim: the search's first within the budget."""
    lossy = [each for each in benchmark.candidates if each.model]
    chosen = next((each for each in lossy if not each.shortfalls), None)
    if chosen is None and lossy and job.is_format_demanded:
        chosen = min(lossy, key=lambda each: each.noise)
    chosen = chosen or lossless_choice(job, benchmark)
    verdicts = {each.name: _verdict(each, chosen, None, None) for each in benchmark.candidates}
    return Choice(chosen, None, verdicts)


def lossless_choice(job: Job, benchmark: Benchmark) -> Candidate:
    """The fused model, unless it measures slower and the user did not ask for it."""
    by_name = {each.name: each for each in benchmark.candidates}
    if FUSED not in by_name:
        return by_name[ORIGINAL]
    if job.options.precision == "fp32" or not job.keeps_all_outputs:
        return by_name[FUSED]
    if job.replay:
        return by_name[ORIGINAL if job.replay.outcome == "unchanged" else FUSED]
    is_slower = benchmark.timings and benchmark.timings.of(FUSED, ORIGINAL).speedup < 1 / WIN
    return by_name[ORIGINAL if is_slower else FUSED]


def beats(name: str, rival: str, timings: Timings) -> bool:
    """Clearly faster over all of the shapes, and at none of them clearly slower."""
    shapes = range(len(timings.calls[name]))
    never_slower = all(timings.of(name, rival, shape).speedup > 1 / WIN for shape in shapes)
    return timings.of(name, rival).speedup_ci[0] > WIN and never_slower


def _is_faster(job: Job, native: Candidate, portable: Candidate, timings: Timings) -> bool:
    """On a busy machine, the contest's few rounds can hide a real gain."""
    if beats(native.name, portable.name, timings):
        return True
    lead = timings.of(native.name, portable.name)
    is_in_doubt = lead.speedup > WIN or lead.speedup_ci[1] > PROMISING
    return is_in_doubt and beats(native.name, portable.name, retime(job, portable, native))


def _best(candidates: Sequence[Candidate], timings: Timings) -> Candidate:
    """The most accurate of those that are within a near tie of the fastest."""
    fastest = max(candidates, key=lambda each: timings.of(each.name, ORIGINAL).speedup)
    tied = [each for each in candidates if timings.of(fastest.name, each.name).speedup <= WIN]
    return min(tied, key=lambda each: each.noise)


def _verdict(
    each: Candidate, portable: Candidate, native: Candidate | None, timings: Timings | None
) -> str:
    """Without `timings`, speed did not decide."""
    missed = "; ".join(each.shortfalls)
    if each is portable or each is native:
        if missed:
            return f"Delivered as asked, although {missed}."
        if timings and beats(ORIGINAL, each.name, timings):
            return f"Delivered as asked, although the original is faster.{_on_agreement(each)}"
        reason = "nothing beat it within the budget" if timings else "it keeps to the budget"
        return f"Delivered: {reason}.{_on_agreement(each)}"
    if each.name == ORIGINAL:
        return "The baseline."
    if missed:
        return f"Outside the budget: {missed}."
    if timings is None:
        return "Not the search's first choice." if each.model else "In float32."
    if not beats(each.name, ORIGINAL, timings):
        return "Not clearly faster than the original."
    if each.is_native:
        return "Not clearly faster than model.onnx."
    if timings.of(portable.name, each.name).speedup > WIN:
        return "Slower than model.onnx."
    return "Level with model.onnx, and less accurate." if each.model else "Not in INT8."


def _on_agreement(each: Candidate) -> str:
    """The count on a few held-out samples may be below a limit that the expectation meets."""
    expected = each.assessment.steering.get("agreement")
    if expected is None or each.model is None:
        return ""
    return f" Its expected agreement, which the search steers by, is {expected.value:.1f}%."
