"""ONNX Runtime on x86 with VNNI, which adds in 32 bits, so that weights may use all 8."""

import onnx_ir as ir

from fusewright.optimizer.quantization.rounding import WIDE
from fusewright.optimizer.quantization.rules import Rules
from fusewright.optimizer.runtimes.environment import int8_features
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.targets.checks import activations_are, integer_biases, weights_within
from fusewright.optimizer.targets.target import Target


def _find_runtime() -> Runtime | None:
    return CPU if {"avx_vnni", "avx512_vnni"} & set(int8_features()) else None


TARGET = Target(
    name="x86-vnni",
    rules=Rules(weights=WIDE),
    conventions=(activations_are(ir.DataType.UINT8), weights_within(WIDE.limit), integer_biases),
    find_runtime=_find_runtime,
    needs="an x86 CPU with AVX-VNNI or AVX-512 VNNI",
)
