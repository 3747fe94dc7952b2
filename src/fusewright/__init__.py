"""Fusewright returns the fastest version of an ONNX model that meets an accuracy budget.

`optimize` and `compare` run on this machine, and `Client` sends the same jobs to a server.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusewright.client import Client
    from fusewright.optimizer import (
        CustomMetric,
        ErrorCode,
        OptimizerError,
        Options,
        Report,
        compare,
        optimize,
    )

__all__ = [
    "Client",
    "CustomMetric",
    "ErrorCode",
    "OptimizerError",
    "Options",
    "Report",
    "compare",
    "optimize",
]


def __getattr__(name: str) -> Any:
    """Each name is loaded on first use, so that the command starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".client" if name == "Client" else ".optimizer", __name__), name)
