"""Fusewright as a library: `fusewright.optimize(model, out, calibration=samples)`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fusewright import _install
from fusewright.optimizer.errors import ErrorCode, OptimizerError
from fusewright.optimizer.options import Options
from fusewright.optimizer.process.resources import hold_libraries_to_the_quota
from fusewright.optimizer.report import Report

# ONNX Runtime reads this when it is imported, and sends telemetry without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
hold_libraries_to_the_quota()

if TYPE_CHECKING:
    from fusewright.optimizer.comparison.run import compare
    from fusewright.optimizer.measure.metrics.metric import CustomMetric
    from fusewright.optimizer.pipeline import optimize

__all__ = [
    "CustomMetric",
    "ErrorCode",
    "OptimizerError",
    "Options",
    "Report",
    "compare",
    "optimize",
]

# Loaded on first use, so that the API and the worker never import NumPy or onnx.
_HEAVY = {
    "compare": "fusewright.optimizer.comparison.run",
    "CustomMetric": "fusewright.optimizer.measure.metrics.metric",
    "optimize": "fusewright.optimizer.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HEAVY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not _install.is_full():
        raise ImportError(_install.lacks(f"fusewright.{name}"))
    return getattr(import_module(_HEAVY[name]), name)
