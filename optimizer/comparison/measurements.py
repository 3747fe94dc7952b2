"""Measures a pair: fidelity on every output, paired latency, and memory."""

from dataclasses import dataclass

from fusewright.optimizer.artifacts import MODEL
from fusewright.optimizer.comparison.pair import A, B, Pair, library_for
from fusewright.optimizer.errors import InvalidModelError
from fusewright.optimizer.measure.inner_tensors import InnerTensors, find_inner_tensors
from fusewright.optimizer.measure.latency import Timings
from fusewright.optimizer.measure.memory import peak_memory_mb
from fusewright.optimizer.measure.slowdown import time_pair
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.report import ORIGINAL, Fidelity
from fusewright.optimizer.runtimes.session import RuntimeRefusalError


@dataclass(frozen=True)
class Measurements:
    fidelity: dict[str, Fidelity]
    """Of A and B with default session options, against A without optimizations."""
    timings: Timings
    peak_memory_mb: dict[str, float | None]
    unmatched: list[str]
    """The inner tensors of A that would be judged, had B their names."""


def measure_pair(pair: Pair) -> Measurements:
    job, feeds = pair.job, pair.job.workload.timing_feeds
    own = find_inner_tensors(pair.a.model)
    shared = own.shared_with(find_inner_tensors(pair.b.model))
    fidelity = _judge(pair, shared)
    job.tracker.start(Stage.MEASURE, "Timing both models in turns")
    models = [(each.path, library_for(each)) for each in (pair.a, pair.b)]
    old, new = (job.open(path, library) for path, library in models)
    limit = job.options.gate.max_regression_pct
    timings = time_pair(old, new, feeds, job.timing_seconds, limit, job.tracker.advance)
    if pair.is_one_model:
        timings = timings.with_same_times(MODEL, ORIGINAL)
    del old, new  # Their memory is needed for what follows.
    peaks = peak_memory_mb(models, feeds[0], job.options.threads)
    unmatched = [name for name in own.tensors if name not in shared.tensors]
    return Measurements(fidelity, timings, dict(zip((A, B), peaks, strict=True)), unmatched)


def _judge(pair: Pair, shared: InnerTensors) -> dict[str, Fidelity]:
    job, a, b = pair.job, pair.a, pair.b
    samples = job.workload.roles.evaluation
    job.tracker.start(Stage.VERIFY, f"Judging B against A on {len(samples)} samples")
    evaluator = job.evaluator(a.model, samples, "evaluation", shared)
    job.tracker.advance(0.4)
    try:
        second = evaluator.evaluate(b.path, b.model, library_for(b))
    except RuntimeRefusalError as error:
        raise InvalidModelError(
            f"Model B ({b.file_name}) fails on a sample that A runs: {error!s:.600} "
            "Export both with the same inputs and dynamic axes, or leave such samples out."
        ) from None
    job.tracker.advance(0.7)
    first = evaluator.evaluate(a.path, None, library_for(a))
    return {A: first.fidelity, B: second.fidelity}
