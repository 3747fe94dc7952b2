"""Measures a pair: fidelity on every output, paired latency, and memory."""

from dataclasses import dataclass

from optimizer.comparison.pair import A, B, Pair, library_for
from optimizer.errors import InvalidModelError
from optimizer.intake.uploads import listed
from optimizer.measure.duel import NEW, OLD, duel
from optimizer.measure.insides import find_insides
from optimizer.measure.latency import Laps
from optimizer.measure.memory import peak_memory_mb
from optimizer.measure.session import RuntimeRefusalError, Session
from optimizer.progress import Stage
from optimizer.report import Fidelity
from optimizer.search.contest import timing_seconds


@dataclass(frozen=True)
class Trial:
    fidelity: dict[str, Fidelity]
    """Of A and B with default session options, against A without optimizations."""
    laps: Laps
    peak_memory_mb: dict[str, float | None]


def hold_trial(pair: Pair) -> Trial:
    job, threads = pair.job, pair.job.options.threads
    fidelity = _judge(pair)
    job.tracker.start(Stage.MEASURE, "Timing both models in turns")
    models = [(each.path, library_for(each)) for each in (pair.a, pair.b)]
    old, new = (Session(path, threads=threads, ops_library=library) for path, library in models)
    limit = job.options.gate.max_regression_pct
    laps = duel(old, new, job.timing_feeds, timing_seconds(job), limit, job.tracker.advance)
    if pair.is_one_model:  # Any difference is noise.
        laps = Laps(laps.rounds | {NEW: laps.rounds[OLD]}, laps.calls | {NEW: laps.calls[OLD]})
    del old, new  # Their memory is needed for what follows.
    peaks = peak_memory_mb(models, job.timing_feeds[0], threads)
    return Trial(fidelity, laps, dict(zip((A, B), peaks, strict=True)))


def _judge(pair: Pair) -> dict[str, Fidelity]:
    job, a, b = pair.job, pair.a, pair.b
    samples = job.roles.evaluation
    job.tracker.start(Stage.VERIFY, f"Judging B against A on {len(samples)} samples")
    own = find_insides(a.model)
    shared = own.shared_with(find_insides(b.model))
    if unseen := [name for name in own.tensors if name not in shared.tensors]:
        job.notes.append(
            f"A computes {listed(unseen)} before a selection or a saturating activation, and B "
            "has other names there, so B is judged on its outputs alone."
        )
    examiner = job.examiner(a.model, samples, "evaluation", shared)
    job.tracker.advance(0.4)
    try:
        second = examiner.examine(b.path, b.model, library_for(b))
    except RuntimeRefusalError as error:
        raise InvalidModelError(
            f"Model B ({b.file_name}) fails on a sample that A runs: {error!s:.600} "
            "Export both with the same inputs and dynamic axes, or leave such samples out."
        ) from None
    job.tracker.advance(0.7)
    first = examiner.examine(a.path, None, library_for(a))
    return {A: first.fidelity, B: second.fidelity}
