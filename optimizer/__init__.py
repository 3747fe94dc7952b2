"""Fusewright as a library: `optimizer.optimize(model, out, calibration=samples)`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from optimizer.errors import ErrorCode, OptimizerError
from optimizer.options import Options
from optimizer.report import Report

# ONNX Runtime reads this when it is imported, and sends telemetry without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from optimizer.pipeline import optimize

__all__ = ["ErrorCode", "OptimizerError", "Options", "Report", "optimize"]


def __getattr__(name: str) -> Any:
    """Load the pipeline on first use, so that the API and the worker never import onnx."""
    if name == "optimize":
        return import_module("optimizer.pipeline").optimize
    raise AttributeError(f"module 'optimizer' has no attribute {name!r}")
