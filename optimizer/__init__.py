"""Fusewright as a library: `optimizer.optimize(model, out, calibration=samples)`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from optimizer.allowance import hold_libraries_to_the_quota
from optimizer.errors import ErrorCode, OptimizerError
from optimizer.options import Options
from optimizer.report import Report

# ONNX Runtime reads this when it is imported, and sends telemetry without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
hold_libraries_to_the_quota()

if TYPE_CHECKING:
    from optimizer.comparison.run import compare
    from optimizer.measure.metrics.metric import CustomMetric
    from optimizer.pipeline import optimize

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
    "compare": "optimizer.comparison.run",
    "CustomMetric": "optimizer.measure.metrics.metric",
    "optimize": "optimizer.pipeline",
}


def __getattr__(name: str) -> Any:
    if name in _HEAVY:
        return getattr(import_module(_HEAVY[name]), name)
    raise AttributeError(f"module 'optimizer' has no attribute {name!r}")
