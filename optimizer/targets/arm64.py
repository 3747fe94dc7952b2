"""ONNX Runtime on 64-bit ARM. Its dot products take two signed operands, and never saturate."""

import platform

import onnx_ir as ir

from fusewright.optimizer.quantization.rounding import WIDE
from fusewright.optimizer.quantization.rules import Activations, Rules
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.targets.checks import activations_are, integer_biases, weights_within
from fusewright.optimizer.targets.target import Target


def _find_runtime() -> Runtime | None:
    return CPU if platform.machine().lower() in ("aarch64", "arm64") else None


TARGET = Target(
    name="arm64",
    rules=Rules(activations=Activations.INT8, weights=WIDE),
    conventions=(activations_are(ir.DataType.INT8), weights_within(WIDE.limit), integer_biases),
    find_runtime=_find_runtime,
    needs="a 64-bit ARM CPU",
)
