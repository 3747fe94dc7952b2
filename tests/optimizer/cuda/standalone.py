"""Starts check.py from a checkout that is not installed, with only NumPy and CuPy at hand."""

import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[3]
# Their own __init__.py would import pydantic and onnx_ir.
BARE_PACKAGES = (
    "benchmarks",
    "fusewright",
    "fusewright.optimizer",
    "fusewright.optimizer.graph",
    "tests",
)

if __name__ == "__main__":
    for name in BARE_PACKAGES:
        sys.modules[name] = package = ModuleType(name)
        package.__path__ = [str(ROOT.joinpath(*name.removeprefix("fusewright").split(".")))]
    sys.exit(import_module("tests.optimizer.cuda.check").main())
