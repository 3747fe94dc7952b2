"""The choice among the candidates that were timed."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.latency import PROMISING, WIN, Timings
from fusewright.optimizer.report import ORIGINAL
from fusewright.optimizer.search.candidate import FUSED, Candidate
from fusewright.optimizer.selection.benchmark import Benchmark, time_candidates

_BYTES_WORTH_SAVING, _NEARLY_AS_SMALL = 2_000_000, 1.1


@dataclass(frozen=True)
class Choice:
    portable: Candidate
    native: Candidate | None
    candidates: Sequence[Candidate]
    timings: Timings | None
    """None where speed did not decide."""


def choose(job: Job, benchmark: Benchmark) -> Choice:
    candidates, timings = benchmark.candidates, benchmark.timings
    if timings is None or job.format != "int8":
        return _choose_by_rank(job, benchmark)
    lossless = lossless_choice(job, benchmark)
    quantized = [each for each in candidates if each.model and not each.is_native]
    within = [each for each in quantized if not each.shortfalls]
    if job.is_format_demanded and quantized:
        closest = min(quantized, key=lambda each: each.noise)
        portable = _best(_most_quantized(within), timings) if within else closest
    else:
        winners = [each for each in within if beats(each.name, ORIGINAL, timings)]
        winners += [each for each in within if _wins_by_size(job, each, timings)]
        portable = _best([lossless, *winners], timings)

    native = next((each for each in candidates if each.is_native), None)
    if native and not job.is_format_demanded:
        is_fit = not native.shortfalls and beats(native.name, ORIGINAL, timings)
        native = native if is_fit and _is_faster(job, native, portable, timings) else None
    return Choice(portable, native, candidates, timings)


def _most_quantized(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Where INT8 is demanded, a layer leaves it only for its noise, never for its speed."""
    counts = [len(each.plan.quantized) if each.plan else 0 for each in candidates]
    return [each for each, count in zip(candidates, counts, strict=True) if count == max(counts)]


def _choose_by_rank(job: Job, benchmark: Benchmark) -> Choice:
    """Where speed is unknown or not the aim: the search's first within the budget."""
    lossy = [each for each in benchmark.candidates if each.model and not each.is_native]
    chosen = next((each for each in lossy if not each.shortfalls), None)
    if chosen is None and lossy and job.is_format_demanded:
        chosen = min(lossy, key=lambda each: each.noise)
    portable, timings = chosen or lossless_choice(job, benchmark), benchmark.timings
    native = next((each for each in benchmark.candidates if each.is_native), None)
    if native and not job.replay:
        is_fit = portable.shortfalls or not native.shortfalls
        native = (
            native if is_fit and timings and _is_faster(job, native, portable, timings) else None
        )
    return Choice(portable, native, benchmark.candidates, None)


def lossless_choice(job: Job, benchmark: Benchmark) -> Candidate:
    """The fused model, unless it measures slower and the user did not ask for it."""
    by_name = {each.name: each for each in benchmark.candidates}
    if FUSED not in by_name:
        return by_name[ORIGINAL]
    if job.options.precision == "fp32" or job.workload.source.dropped_outputs:
        return by_name[FUSED]
    if job.replay:
        return by_name[ORIGINAL if job.replay.outcome == "unchanged" else FUSED]
    is_slower = benchmark.timings and benchmark.timings.of(FUSED, ORIGINAL).speedup < 1 / WIN
    return by_name[ORIGINAL if is_slower else FUSED]


def beats(name: str, rival: str, timings: Timings) -> bool:
    """Clearly faster over all of the shapes, and at none of them clearly slower."""
    return timings.of(name, rival).speedup_ci[0] > WIN and not timings.losses(name, rival)


def is_much_smaller(candidate: Candidate, rival_bytes: int) -> bool:
    """Enough to count as a gain of its own, as where an embedding table is most of a model."""
    return rival_bytes - candidate.size_bytes >= max(rival_bytes / 2, _BYTES_WORTH_SAVING)


def _wins_by_size(job: Job, candidate: Candidate, timings: Timings) -> bool:
    is_level = not timings.losses(candidate.name, ORIGINAL)
    return is_level and is_much_smaller(candidate, job.workload.source.size_bytes)


def _is_faster(job: Job, native: Candidate, portable: Candidate, timings: Timings) -> bool:
    """On a busy machine, few rounds can hide a real gain. Two alone get more, and closer ones."""
    if beats(native.name, portable.name, timings):
        return True
    lead = timings.of(native.name, portable.name)
    is_in_doubt = lead.speedup > WIN or lead.speedup_ci[1] > PROMISING
    return is_in_doubt and beats(
        native.name, portable.name, time_candidates(job, [portable, native])
    )


def _best(candidates: Sequence[Candidate], timings: Timings) -> Candidate:
    """The most accurate of those within a near tie of the fastest, but no needlessly large one."""
    fastest = max(candidates, key=lambda each: timings.of(each.name, ORIGINAL).speedup)
    tied = [each for each in candidates if timings.of(fastest.name, each.name).speedup <= WIN]
    smallest = min(each.size_bytes for each in tied)
    largest = max(_NEARLY_AS_SMALL * smallest, smallest + _BYTES_WORTH_SAVING)
    return min((each for each in tied if each.size_bytes <= largest), key=lambda each: each.noise)
