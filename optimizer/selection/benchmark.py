"""Times all candidates against the original, in turns, and measures their memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from fusewright.optimizer.errors import UnsupportedModelError
from fusewright.optimizer.findings import Dropped
from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.graph.files import save_model, saved_size
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.measure.fidelity import Assessment
from fusewright.optimizer.measure.latency import Timings
from fusewright.optimizer.measure.memory import peak_memory_mb
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.report import ORIGINAL
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.search.candidate import FUSED, Candidate
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.selection.compatibility import fusion_fault, refusal


@dataclass(frozen=True)
class Benchmark:
    candidates: Sequence[Candidate]
    """The original is first."""
    timings: Timings | None
    """None where a stand-in ran them."""
    peak_memory_mb: dict[str, float | None]
    dropped: Sequence[Dropped] = ()
    """Those that do not run, or run wrongly, in the target's runtime."""


def run_benchmark(job: Job, fused: Fused, result: SearchResult, evaluator: Evaluator) -> Benchmark:
    verb = "Comparing" if job.runtime.is_stand_in else "Timing"
    job.tracker.start(Stage.MEASURE, f"{verb} the candidates")
    source = job.workload.source
    assessment = _evaluate(job, evaluator, source.path)
    candidates = [Candidate(ORIGINAL, source.path, assessment, [], size_bytes=source.size_bytes)]
    dropped = []
    if fused.changed:
        path = fused.lossless_path
        if fault := fusion_fault(job, path, evaluator):
            dropped.append(Dropped(FUSED, fault))
        else:
            candidates.append(Candidate(FUSED, path, _evaluate(job, evaluator, path), []))
    portable = result.portable
    job.clock.end_search()
    if job.clock.is_late:  # The search's own first choice must do.
        portable = portable[:1]
    for each in portable:
        # The search may have run it only on a stand-in, or only a copy with explicit rounding.
        if job.search_runtime.is_stand_in and (refused := refusal(job, each.path)):
            dropped.append(Dropped(each.name, refused))
        else:
            candidates.append(each)
    return joined_by(job, Benchmark([], None, {}, dropped), [*candidates, *result.native], 0.4)


def joined_by(
    job: Job, benchmark: Benchmark, newcomers: Sequence[Candidate], progress: float = 0
) -> Benchmark:
    """All are timed again, since only times from the same rounds can be compared."""
    newcomers = [_saved_whole(each) for each in newcomers]
    candidates = _with_unique_names([*benchmark.candidates, *newcomers])
    timings = None if job.runtime.is_stand_in else time_candidates(job, candidates, progress)
    memory = dict(benchmark.peak_memory_mb)
    # On other runtimes, what counts is another machine's memory, or a GPU's.
    if job.runtime.guides_search and not job.clock.is_late:
        models, feed = [(x.path, x.ops_library) for x in newcomers], job.workload.timing_feeds[0]
        peaks = peak_memory_mb(models, feed, job.options.threads, job.runtime)
        names = (each.name for each in candidates[len(benchmark.candidates) :])
        memory.update(zip(names, peaks, strict=True))
    return Benchmark(candidates, timings, memory, benchmark.dropped)


def time_candidates(job: Job, candidates: Sequence[Candidate], progress: float = 0) -> Timings:
    sessions = {each.name: job.open(each.path, each.ops_library) for each in candidates}
    return job.time_for_a_choice(sessions, progress)


def _saved_whole(candidate: Candidate) -> Candidate:
    """As it would be delivered, since its size and its memory are reported."""
    path = candidate.path
    if candidate.model is not None:
        path = save_model(candidate.model, path.with_name(f"whole-{path.name}"))
    return replace(candidate, path=path, size_bytes=candidate.size_bytes or saved_size(path))


def _evaluate(job: Job, evaluator: Evaluator, path: Path) -> Assessment:
    """Intake has shown that ONNX Runtime runs the model, but not that every runtime does."""
    try:
        return evaluator.evaluate(path, runtime=job.runtime)
    except RuntimeRefusalError as error:
        raise UnsupportedModelError(
            f"The float model does not run in {job.runtime.describe()}: "
            f"{str(error).rstrip('.')}. Use the target 'cpu'."
        ) from None


def _with_unique_names(candidates: Sequence[Candidate]) -> list[Candidate]:
    renamed: dict[str, Candidate] = {}
    for each in candidates:
        names = (f"{each.name} #{number}" if number > 1 else each.name for number in count(1))
        name = next(name for name in names if name not in renamed)
        renamed[name] = each if name == each.name else replace(each, name=name)
    return list(renamed.values())
