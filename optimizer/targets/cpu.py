"""ONNX Runtime on any CPU.

Without VNNI, x86 kernels add pairs of products in 16 bits, so weights keep to 7 bits. They are
also fast only on uint8 activations.
"""

import onnx_ir as ir

from fusewright.optimizer.quantization.rounding import SAFE
from fusewright.optimizer.quantization.rules import PORTABLE
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.targets.checks import activations_are, integer_biases, weights_within
from fusewright.optimizer.targets.target import Target

TARGET = Target(
    name="cpu",
    rules=PORTABLE,
    conventions=(activations_are(ir.DataType.UINT8), weights_within(SAFE.limit), integer_biases),
    find_runtime=lambda: CPU,
    needs="a CPU",
)
