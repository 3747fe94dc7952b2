"""The lossy part of a job: the candidates in the format that it asks for."""

from collections.abc import Callable

import onnx_ir as ir

from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.quantization.eligibility import is_excluded
from fusewright.optimizer.quantization.plan import Format
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.search.builder import BrokenRuleError
from fusewright.optimizer.search.formats.fp16 import build_fp16
from fusewright.optimizer.search.formats.int4 import build_int4
from fusewright.optimizer.search.formats.int8 import build_int8
from fusewright.optimizer.search.result import Lossy

_BUILDERS: dict[Format, Callable[[Job, ir.Model, Evaluator], Lossy]] = {
    "int8": build_int8,
    "int4": build_int4,
    "fp16": build_fp16,
}


def build_lossy(job: Job, fused: ir.Model, evaluator: Evaluator) -> Lossy:
    """A model that defeats the quantizer still gets its lossless fusion, and a warning."""
    if job.options.precision == "fp32" or not _has_samples(job):
        return Lossy()
    _warn_of_idle_exclusions(job, fused)
    if job.options.native and not job.options.builds_native:
        job.notes.append(
            "No native model is built: the native kernels serve the target 'cpu', "
            "under the precisions 'auto' and 'int8'."
        )
    try:
        lossy = _BUILDERS[job.format](job, fused, evaluator)
    except BrokenRuleError as error:
        job.warnings.append(
            f"No {job.format.upper()} model is delivered, since a candidate broke a rule of the "
            f"target '{job.target.name}': {error}. Naming that node under 'exclude' may help."
        )
        return Lossy()
    except RuntimeRefusalError as error:
        # This raises if a sample is at fault, and names it.
        job.evaluator(fused, job.roles.calibration, "calibration")
        name = job.format.upper()
        job.warnings.append(f"The runtime refused the {name} model, so none is delivered: {error}")
        return Lossy()
    if lossy.quantizer:
        lossy.quantizer.release()
    return lossy


def _has_samples(job: Job) -> bool:
    if not job.roles.calibration:
        native = " and the native kernels" if job.options.builds_native else ""
        job.warnings.append(
            "No calibration samples were sent, so only lossless fusion was done. "
            f"Send 100 or more real inputs for calibration to unlock {job.format.upper()}{native}."
        )
    return bool(job.roles.calibration)


def _warn_of_idle_exclusions(job: Job, fused: ir.Model) -> None:
    for pattern in job.options.exclude:
        if not any(is_excluded(node, [pattern]) for node in fused.graph):
            job.warnings.append(
                f"'{pattern}' is excluded, but matches no node of the fused model. "
                "Use an op type, or a name from the report's layers."
            )
