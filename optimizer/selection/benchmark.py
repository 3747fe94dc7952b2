"""Times all contenders against the original, in turns, and measures their memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from fusewright.optimizer.errors import UnsupportedModelError
from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.measure.fidelity import Assessment
from fusewright.optimizer.measure.latency import Timings, time_in_turns
from fusewright.optimizer.measure.memory import peak_memory_mb
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.runtimes.session import Runner, RuntimeRefusalError
from fusewright.optimizer.search.candidate import FUSED, ORIGINAL, Candidate
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.selection.compatibility import (
    fusion_fault,
    refusal,
    warn_of_dropped_fusion,
)

_TIMING_SHARE_OF_BUDGET = 0.03


@dataclass(frozen=True)
class Benchmark:
    candidates: Sequence[Candidate]
    """The original is first."""
    timings: Timings | None
    """None where a stand-in ran them."""
    peak_memory_mb: dict[str, float | None]


def run_benchmark(job: Job, fused: Fused, result: SearchResult, evaluator: Evaluator) -> Benchmark:
    verb = "Comparing" if job.runtime.is_stand_in else "Timing"
    job.tracker.start(Stage.MEASURE, f"{verb} the candidates")
    original = job.source.path
    candidates = [Candidate(ORIGINAL, original, _evaluate(job, evaluator, original), [])]
    if fused.changed:
        path = fused.lossless_path
        if fault := fusion_fault(job, path, evaluator):
            warn_of_dropped_fusion(job, fault)
        else:
            candidates.append(Candidate(FUSED, path, _evaluate(job, evaluator, path), []))
    candidates += [*_runnable(job, result.portable), *result.native]
    return joined_by(
        job, Benchmark([], None, {}), candidates, lambda s: job.tracker.advance(0.4 * s)
    )


def joined_by(
    job: Job,
    benchmark: Benchmark,
    newcomers: Sequence[Candidate],
    on_round: Callable[[float], None] = lambda share: None,
) -> Benchmark:
    """All are timed again, since only times from the same rounds can be compared."""
    candidates = _with_unique_names([*benchmark.candidates, *newcomers])
    if job.runtime.is_stand_in:
        return Benchmark(candidates, None, {})
    timings = time_in_turns(
        _sessions(job, candidates), job.timing_feeds, timing_seconds(job), on_round
    )
    if not job.runtime.guides_search:
        return Benchmark(candidates, timings, {})  # What counts there is the GPU's memory.
    models = [(each.path, each.ops_library) for each in newcomers]
    peaks = peak_memory_mb(models, job.timing_feeds[0], job.options.threads, job.runtime)
    names = (each.name for each in candidates[len(benchmark.candidates) :])
    return Benchmark(
        candidates, timings, benchmark.peak_memory_mb | dict(zip(names, peaks, strict=True))
    )


def _runnable(job: Job, lossy: Sequence[Candidate]) -> Iterator[Candidate]:
    """The search may have run them only on a stand-in, or only a copy with explicit rounding."""
    is_proven = not job.search_runtime.is_stand_in
    for each in lossy:
        if not is_proven and (refused := refusal(job, each.path)):
            job.warnings.append(f"The candidate '{each.name}' is dropped: {refused}.")
        else:
            yield each


def _evaluate(job: Job, evaluator: Evaluator, path: Path) -> Assessment:
    """Intake has shown that ONNX Runtime runs the model, but not that every runtime does."""
    try:
        return evaluator.evaluate(path, runtime=job.runtime)
    except RuntimeRefusalError as error:
        raise UnsupportedModelError(
            f"The float model does not run in {job.runtime.describe()}: "
            f"{str(error).rstrip('.')}. Use the target 'cpu'."
        ) from None


def retime(job: Job, incumbent: Candidate, challenger: Candidate) -> Timings:
    """Two alone get more rounds, and their turns lie closer together, than in a full field."""
    return time_in_turns(
        _sessions(job, [incumbent, challenger]), job.timing_feeds, timing_seconds(job)
    )


def timing_seconds(job: Job) -> float:
    return _TIMING_SHARE_OF_BUDGET * job.clock.budget_s


def _sessions(job: Job, candidates: Sequence[Candidate]) -> dict[str, Runner]:
    return {
        each.name: job.runtime.open(
            each.path, threads=job.options.threads, ops_library=each.ops_library
        )
        for each in candidates
    }


def _with_unique_names(candidates: Sequence[Candidate]) -> list[Candidate]:
    renamed: dict[str, Candidate] = {}
    for each in candidates:
        names = (f"{each.name} #{number}" if number > 1 else each.name for number in count(1))
        name = next(name for name in names if name not in renamed)
        renamed[name] = each if name == each.name else replace(each, name=name)
    return list(renamed.values())
