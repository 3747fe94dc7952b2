"""Measures a pair: fidelity on every output, paired latency, and memory."""

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from fusewright.optimizer.artifacts import MODEL
from fusewright.optimizer.comparison.pair import A, B, Pair, library_for
from fusewright.optimizer.errors import InvalidModelError
from fusewright.optimizer.job import EVALUATION
from fusewright.optimizer.measure.inner_tensors import InnerTensors
from fusewright.optimizer.measure.latency import Timings
from fusewright.optimizer.measure.memory import peak_memory_mb
from fusewright.optimizer.measure.slowdown import time_pair
from fusewright.optimizer.measure.whole import WholeEvaluator
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.report import ORIGINAL, Fidelity
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.workload.model import SourceModel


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
    own = job.inner_tensors(pair.a.model)
    shared = own.shared_with(job.inner_tensors(pair.b.model))
    fidelity = _judge(pair, shared)
    job.tracker.start(Stage.MEASURE, "Timing both models in turns")
    old, new = map(job.open_whole, pair.files.values())
    limit = job.options.gate.max_regression_pct
    timings = time_pair(old, new, feeds, job.timing_seconds, limit, job.tracker.advance)
    if pair.is_one_model:
        timings = timings.with_same_times(MODEL, ORIGINAL)
    del old, new  # Their memory is needed for what follows.
    models = [each[0] for each in pair.files.values()]
    peaks = (
        [None, None]
        if job.workload.parts
        else peak_memory_mb(models, feeds[0], job.options.threads)
    )
    unmatched = [name for name in own.tensors if name not in shared.tensors]
    return Measurements(fidelity, timings, dict(zip((A, B), peaks, strict=True)), unmatched)


def _judge(pair: Pair, shared: InnerTensors) -> dict[str, Fidelity]:
    job, a, b = pair.job, pair.a, pair.b
    samples = job.workload.roles.evaluation
    job.tracker.start(Stage.VERIFY, f"Judging B against A on {len(samples)} samples")
    if job.workload.parts:
        whole = WholeEvaluator(job.workload, job.asked, job.scratch / EVALUATION)
        judges = {name: partial(whole.evaluate, files) for name, files in pair.files.items()}
    else:
        evaluator = job.evaluator(a.model, samples, EVALUATION, shared)

        def judge(model: SourceModel, inside: ir.Model | None) -> Fidelity:
            return evaluator.evaluate(model.path, inside, library_for(model)).fidelity

        judges = {A: partial(judge, a, None), B: partial(judge, b, b.model)}
    job.tracker.advance(0.4)
    try:
        second = judges[B]()
    except RuntimeRefusalError as error:
        raise InvalidModelError(
            f"Model B ({b.file_name}) fails on a sample that A runs: {error!s:.600} "
            "Export both with the same inputs and dynamic axes, or leave such samples out."
        ) from None
    job.tracker.advance(0.7)
    return {A: judges[A](), B: second}
