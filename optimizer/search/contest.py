"""Times all contenders against the original, in turns, and measures their memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from optimizer.errors import UnsupportedModelError
from optimizer.fusion.fuse import Fused
from optimizer.job import Job
from optimizer.measure.examiner import Examiner
from optimizer.measure.fidelity import Assessment
from optimizer.measure.latency import Laps, race
from optimizer.measure.memory import peak_memory_mb
from optimizer.measure.session import Runner, RuntimeRefusalError
from optimizer.progress import Stage
from optimizer.search.contender import FUSED, ORIGINAL, Contender
from optimizer.search.findings import Findings
from optimizer.search.fitness import fusion_fault, refusal, warn_of_dropped_fusion

_TIMING_SHARE_OF_BUDGET = 0.03


@dataclass(frozen=True)
class Contest:
    contenders: Sequence[Contender]
    """The original is first."""
    laps: Laps | None
    """None where a stand-in ran them."""
    peak_memory_mb: dict[str, float | None]


def hold_contest(job: Job, fused: Fused, findings: Findings, examiner: Examiner) -> Contest:
    verb = "Comparing" if job.runtime.is_stand_in else "Timing"
    job.tracker.start(Stage.MEASURE, f"{verb} the candidates")
    original = job.source.path
    contenders = [Contender(ORIGINAL, original, _examine(job, examiner, original), [])]
    if fused.changed:
        path = fused.lossless_path
        if fault := fusion_fault(job, path, examiner):
            warn_of_dropped_fusion(job, fault)
        else:
            contenders.append(Contender(FUSED, path, _examine(job, examiner, path), []))
    contenders += [*_runnable(job, findings.portable), *findings.native]
    return joined_by(job, Contest([], None, {}), contenders, lambda s: job.tracker.advance(0.4 * s))


def joined_by(
    job: Job,
    contest: Contest,
    newcomers: Sequence[Contender],
    on_round: Callable[[float], None] = lambda share: None,
) -> Contest:
    """All are timed again, since only times from the same rounds can be compared."""
    contenders = _with_unique_names([*contest.contenders, *newcomers])
    if job.runtime.is_stand_in:
        return Contest(contenders, None, {})
    laps = race(_sessions(job, contenders), job.timing_feeds, timing_seconds(job), on_round)
    if not job.runtime.guides_search:
        return Contest(contenders, laps, {})  # What counts there is the GPU's memory.
    models = [(each.path, each.ops_library) for each in newcomers]
    peaks = peak_memory_mb(models, job.timing_feeds[0], job.options.threads, job.runtime)
    names = (each.name for each in contenders[len(contest.contenders) :])
    return Contest(contenders, laps, contest.peak_memory_mb | dict(zip(names, peaks, strict=True)))


def _runnable(job: Job, lossy: Sequence[Contender]) -> Iterator[Contender]:
    """The search may have run them only on a stand-in, or only a copy with explicit rounding."""
    is_proven = not job.search_runtime.is_stand_in
    for each in lossy:
        if not is_proven and (refused := refusal(job, each.path)):
            job.warnings.append(f"The candidate '{each.name}' is dropped: {refused}.")
        else:
            yield each


def _examine(job: Job, examiner: Examiner, path: Path) -> Assessment:
    """Intake has shown that ONNX Runtime runs the model, but not that every runtime does."""
    try:
        return examiner.examine(path, runtime=job.runtime)
    except RuntimeRefusalError as error:
        raise UnsupportedModelError(
            f"The float model does not run in {job.runtime.describe()}: "
            f"{str(error).rstrip('.')}. Use the target 'cpu'."
        ) from None


def rematch(job: Job, incumbent: Contender, challenger: Contender) -> Laps:
    """Two alone get more rounds, and their turns lie closer together, than in a full field."""
    return race(_sessions(job, [incumbent, challenger]), job.timing_feeds, timing_seconds(job))


def timing_seconds(job: Job) -> float:
    return _TIMING_SHARE_OF_BUDGET * job.clock.budget_s


def _sessions(job: Job, contenders: Sequence[Contender]) -> dict[str, Runner]:
    return {
        each.name: job.runtime.open(
            each.path, threads=job.options.threads, ops_library=each.ops_library
        )
        for each in contenders
    }


def _with_unique_names(contenders: Sequence[Contender]) -> list[Contender]:
    renamed: dict[str, Contender] = {}
    for each in contenders:
        names = (f"{each.name} #{number}" if number > 1 else each.name for number in count(1))
        name = next(name for name in names if name not in renamed)
        renamed[name] = each if name == each.name else replace(each, name=name)
    return list(renamed.values())
