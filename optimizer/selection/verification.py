"""Judges a delivered file, and says what ran it.

Most CPUs compute float16 nodes in float32, but some round as a GPU does. So such a model is judged
both as it is saved and with explicit rounding, and the worse figure counts.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.measure.fidelity import worse_of
from fusewright.optimizer.report import Fidelity
from fusewright.optimizer.runtimes.runtime import Runtime
from fusewright.optimizer.runtimes.stand_in import as_saved, holds_float16
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.workload.drivers.batches import Batches
from fusewright.optimizer.workload.drivers.stream import Stream

_ROUNDED = "; also in ONNX Runtime with every float16 result rounded, and the worse figure counts"


@dataclass(frozen=True)
class Delivered:
    candidate: Candidate
    path: Path
    fidelity: Fidelity
    """On the evaluation samples."""
    verified_on: str
    moves_in_batches: dict[str, float]
    keeps_errors: bool


def verify(job: Job, candidate: Candidate, path: Path, evaluator: Evaluator) -> Delivered:
    def judged_in(runtime: Runtime) -> Fidelity:
        assessment = evaluator.evaluate(path, candidate.inside, candidate.ops_library, runtime)
        return assessment.also_seen_in(candidate.assessment).fidelity

    fidelity, verified_on = judge_files(job, {path: candidate}, judged_in)
    moves = {}
    if Batches.name in fidelity.sqnr_db_by_use:
        moves = evaluator.moves_in_batches(path, candidate.ops_library, as_saved(job.runtime))
    keeps_errors = Stream.name in fidelity.sqnr_db_by_use and evaluator.keeps_errors
    return Delivered(candidate, path, fidelity, verified_on, moves, keeps_errors)


def judge_files(
    job: Job, files: Mapping[Path, Candidate], judged_in: Callable[[Runtime], Fidelity]
) -> tuple[Fidelity, str]:
    """Of a file for each part, or of the one file. Also says what ran them."""
    runtime, parts = as_saved(job.runtime), job.workload.parts or [job.workload]
    fidelity = judged_in(runtime)
    runs = (runtime.describe_run(f, x.timing_feeds) for f, x in zip(files, parts, strict=True))
    verified_on = "; ".join(dict.fromkeys(runs))
    is_halved = any(each.plan and each.plan.format == "fp16" for each in files.values())
    if not runtime.rounds_float16 and (
        is_halved or (runtime.is_stand_in and any(map(holds_float16, files)))
    ):
        return worse_of(fidelity, judged_in(job.target.stand_in)), verified_on + _ROUNDED
    return fidelity, verified_on
