"""Whether another runtime takes a model. Fusion is only checked in ONNX Runtime on this CPU."""

from pathlib import Path

from fusewright.optimizer import artifacts
from fusewright.optimizer.gate.checks import accuracy_checks
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.runtimes.stand_in import as_saved


def refusal(job: Job, path: Path) -> str | None:
    """Why the target's runtime does not run this very file."""
    try:
        session = as_saved(job.runtime).open(path)
        for feed in job.timing_feeds:
            session.run(feed, job.source.outputs)
    except RuntimeRefusalError as error:
        return _refused(job, error)
    return None


def fusion_fault(job: Job, path: Path, evaluator: Evaluator) -> str | None:
    """How the fused model fails in the target's runtime, where the original does not."""
    if job.runtime is CPU:
        return None
    if refused := refusal(job, path):
        return refused
    try:
        missed = _missed(job, path, evaluator)
    except RuntimeRefusalError as error:
        return _refused(job, error)
    excused = _missed(job, job.source.path, evaluator) if missed else []
    names = " and ".join(name for name in missed if name not in excused)
    where = job.runtime.describe()
    return f"it misses {names}, which the original meets, in {where}" if names else None


def warn_of_dropped_fusion(job: Job, fault: str) -> None:
    outputs = "" if job.keeps_all_outputs else " The original, if delivered, has all its outputs."
    job.warnings.append(
        f"The fused model is dropped: {fault}. "
        f"Do not use {artifacts.FUSED_MODEL} on this target.{outputs}"
    )


def _missed(job: Job, path: Path, evaluator: Evaluator) -> list[str]:
    fidelity = evaluator.evaluate(path, runtime=job.runtime).fidelity
    return [check.name for check in accuracy_checks(fidelity, job.limits) if not check.passed]


def _refused(job: Job, error: RuntimeRefusalError) -> str:
    return f"it does not run in {job.runtime.describe()}: {str(error).rstrip('.')}"
