"""What all our ops have in common in a model. Each is defined in operators/.

Delivered models hold these, so they never change their meaning: add an op or a step instead.
docs/kernels.md describes them, and its body says exactly what each computes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from fusewright.optimizer.graph.query import attribute, name_of

DOMAIN = "ai.fusewright"
DOMAIN_VERSION = 1
# The runtime does not check a custom domain's version, so every node carries this as `abi`.
ABI_VERSION = 2

# The ops that code outside their own files asks for.
CONV = "Int8Conv"
BYTE_WINOGRAD_CONV = "ByteWinogradConv"
DYNAMIC_MATMUL = "DynamicMatMul"
RECURRENT = ("Int8Lstm", "Int8Gru")
ELEMENTWISE = "Elementwise"
QUANTIZE = "QuantizeToChannelsLast"
ATTENTION = "Attention"
CACHED_ATTENTION = "CachedAttention"
BLOCKWISE = ("BlockMatMul", "BlockProjections", "BlockGated")
# After an op's name: the output is float. Without it, the output is uint8.
TO_FLOAT = "ToFloat"
# The library answers to this many names for one op: Int8Conv, then Int8Conv_2 and so on.
MAX_VARIANTS = 12

# Values of an Int8Conv's `algorithm`. Both give the same sums.
DIRECT, WINOGRAD = "direct", "winograd"
# And of a Float32Conv's or an Attention's, beside DIRECT. It rounds what it multiplies.
INT16 = "int16"

# A node's metadata under this key says what it stands for, such as Conv+Add+Relu.
FUSED_OPS_KEY = "fusewright.fused"
# A key of `meta`: the names of the layers in a node that computes several.
LAYERS_KEY = "fusewright.layers"

# The kernels work on this many channels at a time.
PANEL_WIDTH = 16
# Up to this many products of 255 and 128 fit in an int32.
MAX_DEPTH = 65536
SLOPE_FRACTION_BITS = 24

_CURVE = ("scale", "p1", "p3", "p5", "p7", "q2", "q4", "q6")
# For each kind of step in an epilogue, the names of its arguments.
STEP_ARGUMENTS = {
    "clip": ("low", "high"),
    "leaky_relu": ("multiplier",),
    "affine": ("scale", "offset"),
    "add": ("scale", "zero_point"),
    "multiply": ("scale", "zero_point"),
    "hard_gate": ("scale", "offset", "low", "high"),
    "curve": _CURVE,
    "gate": _CURVE,
}
OPERAND_STEPS = ("add", "multiply")


@dataclass(frozen=True)
class EpilogueStep:
    kind: str
    arguments: tuple[float, ...]


def step_attributes(steps: Sequence[EpilogueStep]) -> dict[str, Any]:
    attributes: dict[str, Any] = {"steps": " ".join(step.kind for step in steps)}
    if steps:
        attributes["step_arguments"] = [float(value) for step in steps for value in step.arguments]
    return attributes


def steps_of(node: ir.Node) -> list[EpilogueStep]:
    values = iter(attribute(node, "step_arguments", ()))
    return [
        EpilogueStep(kind, tuple(next(values) for _ in STEP_ARGUMENTS[kind]))
        for kind in attribute(node, "steps", "").split()
    ]


def variants_of(op_type: str) -> list[str]:
    return [op_type, *(f"{op_type}_{number}" for number in range(2, MAX_VARIANTS + 1))]


def without_variant(op_type: str) -> str:
    return op_type.partition("_")[0]


def base_name(op_type: str) -> str:
    """The op's name, whatever its variant and the type that it writes."""
    return without_variant(op_type).removesuffix(TO_FLOAT)


def base_op(node: ir.Node) -> str:
    return base_name(node.op_type)


def output_type(op_type: str) -> ir.DataType:
    return ir.DataType.FLOAT if without_variant(op_type).endswith(TO_FLOAT) else ir.DataType.UINT8


def layers_in(node: ir.Node) -> list[str]:
    """The nodes to rule out, if all of its products are to stay with the runtime."""
    return list(node.meta.get(LAYERS_KEY, [name_of(node)]))


def native_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph.all_nodes() if node.domain == DOMAIN]


def has_kernels_in_branches(model: ir.Model) -> bool:
    return any(node.graph is not model.graph for node in native_nodes(model))


def names_of(model: ir.Model, op: str) -> list[str]:
    """Of the native nodes of one op."""
    return [name_of(node) for node in native_nodes(model) if base_op(node) == op]
