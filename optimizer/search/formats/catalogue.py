"""The lossy part of a job: the candidates in the format that it asks for."""

from collections.abc import Callable
from dataclasses import replace

import onnx_ir as ir

from fusewright.optimizer.findings import (
    FormatRefused,
    IdleExclusion,
    KernelsUnavailable,
    RuleBroken,
)
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.native.library import library_problem
from fusewright.optimizer.quantization.eligibility import is_excluded
from fusewright.optimizer.quantization.plan import Format
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.search.builder import BrokenRuleError
from fusewright.optimizer.search.formats.fp16 import search_fp16
from fusewright.optimizer.search.formats.int4 import search_int4
from fusewright.optimizer.search.formats.int8 import search_int8
from fusewright.optimizer.search.result import SearchResult

_SEARCHES: dict[Format, Callable[[Job, ir.Model, Evaluator], SearchResult]] = {
    "int8": search_int8,
    "int4": search_int4,
    "fp16": search_fp16,
}


def search_format(job: Job, fused: ir.Model, evaluator: Evaluator) -> SearchResult:
    """A model that defeats the quantizer still gets its lossless fusion, and a warning."""
    calibration = job.workload.roles.calibration
    if job.options.precision == "fp32" or not calibration:
        return SearchResult()
    if problem := job.options.builds_native and library_problem():
        job = replace(job, options=job.options.model_copy(update={"native": False}))
    try:
        result = _SEARCHES[job.format](job, fused, evaluator)
    except BrokenRuleError as error:
        result = SearchResult(findings=[RuleBroken(str(error))])
    except RuntimeRefusalError as error:
        # This raises if a sample is at fault, and names it.
        job.evaluator(fused, calibration, "calibration")
        result = SearchResult(findings=[FormatRefused(str(error))])
    if result.quantizer:
        result.quantizer.release()
        if problem:
            result.findings.append(KernelsUnavailable(problem))
    for pattern in job.options.exclude:
        if not any(is_excluded(node, [pattern]) for node in fused.graph.all_nodes()):
            result.findings.append(IdleExclusion(pattern))
    return result
