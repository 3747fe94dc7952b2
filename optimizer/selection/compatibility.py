"""Whether another runtime takes a model. Fusion is only checked in ONNX Runtime on this CPU."""

from pathlib import Path

from fusewright.optimizer.findings import Fault, Refused, WorseThanOriginal
from fusewright.optimizer.gate.checks import accuracy_checks
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.runtimes.stand_in import as_saved


def refusal(job: Job, path: Path) -> Refused | None:
    """Why the target's runtime does not run this very file."""
    try:
        session = as_saved(job.runtime).open(path)
        for feed in job.workload.timing_feeds:
            session.run(feed, job.workload.source.outputs)
    except RuntimeRefusalError as error:
        return Refused(job.runtime.describe(), str(error))
    return None


def fusion_fault(job: Job, path: Path, evaluator: Evaluator) -> Fault | None:
    """How the fused model fails in the target's runtime, where the original does not."""
    if job.runtime is CPU:
        return None
    if refused := refusal(job, path):
        return refused
    try:
        missed = _missed(job, path, evaluator)
    except RuntimeRefusalError as error:
        return Refused(job.runtime.describe(), str(error))
    excused = _missed(job, job.workload.source.path, evaluator) if missed else []
    names = [name for name in missed if name not in excused]
    return WorseThanOriginal(job.runtime.describe(), names) if names else None


def _missed(job: Job, path: Path, evaluator: Evaluator) -> list[str]:
    fidelity = evaluator.evaluate(path, runtime=job.runtime).fidelity
    return [check.name for check in accuracy_checks(fidelity, job.limits) if not check.passed]
