"""Judges a delivered file, and says what ran it.

Most CPUs compute float16 nodes in float32, but some round as a GPU does. So such a model is judged
both as it is saved and with explicit rounding, and the worse figure counts.
"""

from pathlib import Path

from optimizer.job import Job
from optimizer.measure.examiner import Examiner
from optimizer.measure.runtime import Runtime
from optimizer.report import Estimate, Fidelity
from optimizer.runtimes.stand_in import as_saved, holds_float16
from optimizer.search.contender import Contender

_ROUNDED = "; also in ONNX Runtime with every float16 result rounded, and the worse figure counts"


def verify(job: Job, contender: Contender, path: Path, examiner: Examiner) -> tuple[Fidelity, str]:
    def judged_in(runtime: Runtime) -> Fidelity:
        assessment = examiner.examine(path, contender.model, contender.ops_library, runtime)
        return assessment.also_seen_in(contender.assessment).fidelity

    runtime = as_saved(job.runtime)
    fidelity, verified_on = judged_in(runtime), runtime.describe_run(path, job.timing_feeds)
    is_halved = contender.plan is not None and contender.plan.format == "fp16"
    if runtime.rounds_float16 or not (is_halved or (runtime.is_stand_in and holds_float16(path))):
        return fidelity, verified_on
    return worse_of(fidelity, judged_in(job.target.stand_in)), verified_on + _ROUNDED


def worse_of(first: Fidelity, second: Fidelity) -> Fidelity:
    """Metric by metric, so that a limit must hold in both."""

    def worse(name: str) -> Estimate:
        pick = max if name == "top1_drop" else min
        return pick(first.metrics[name], second.metrics[name], key=lambda each: each.value)

    noisier = min(first, second, key=lambda each: each.metrics["sqnr_db"].value)
    return noisier.model_copy(
        update={
            "metrics": {name: worse(name) for name in first.metrics},
            "collapsed_channels": max(first.collapsed_channels, second.collapsed_channels),
        }
    )
