"""OpenVINO on any CPU.

It fuses a Conv with its Add and its activation. It saturates on x86 without VNNI just as ONNX
Runtime does, so weights keep to 7 bits. It has no fast form of scales that are found at run time.
"""

import onnx_ir as ir

from fusewright.optimizer.quantization.rounding import SAFE
from fusewright.optimizer.quantization.rules import PairLayout, Rules
from fusewright.optimizer.runtimes.runtime import Runtime
from fusewright.optimizer.targets import checks
from fusewright.optimizer.targets.target import Target


def _find_runtime() -> Runtime | None:
    try:
        from fusewright.optimizer.runtimes.openvino import OpenVino
    except ImportError:
        return None
    return OpenVino()


TARGET = Target(
    name="openvino",
    rules=Rules(layout=PairLayout.AT_INPUTS, dynamic_scales=False, runtime_ops=False),
    conventions=(
        checks.activations_are(ir.DataType.UINT8),
        checks.weights_within(SAFE.limit),
        checks.float_biases,
        checks.no_integer_ops,
        checks.no_runtime_ops,
        checks.residuals_fuse,
    ),
    find_runtime=_find_runtime,
    needs="OpenVINO (pip install openvino)",
)
