"""The names and attributes of our ops.

Delivered models hold these, so they never change their meaning: add an op or a step instead.
docs/kernels.md describes them, and definitions.py says exactly what each computes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from optimizer.graph.query import attribute

DOMAIN = "ai.fusewright"
DOMAIN_VERSION = 1
# The runtime does not check a custom domain's version, so every node carries this as `abi`.
ABI_VERSION = 1

CONV = "Int8Conv"
MATMUL = "Int8MatMul"
MAX_POOL = "Int8MaxPool"
AVERAGE_POOL = "Int8AveragePool"
GLOBAL_AVERAGE_POOL = "Int8GlobalAveragePool"
QUANTIZE = "QuantizeToChannelsLast"
# After CONV or MATMUL: the output stays in float.
TO_FLOAT = "ToFloat"

# A node's metadata under this key says what it stands for, such as Conv+Add+Relu.
FUSED_OPS_KEY = "fusewright.fused"

# Up to this many products of 255 and 128 fit in an int32.
MAX_DEPTH = 65536
SLOPE_FRACTION_BITS = 24

# For each kind of step in an epilogue, the names of its arguments.
STEP_ARGUMENTS = {
    "clip": ("low", "high"),
    "add": ("scale", "zero_point"),
    "leaky_relu": ("multiplier",),
}


@dataclass(frozen=True)
class Step:
    kind: str
    arguments: tuple[float, ...]


def step_attributes(steps: Sequence[Step]) -> dict[str, Any]:
    attributes: dict[str, Any] = {"steps": " ".join(step.kind for step in steps)}
    if steps:
        attributes["step_arguments"] = [float(value) for step in steps for value in step.arguments]
    return attributes


def steps_of(node: ir.Node) -> list[Step]:
    values = iter(attribute(node, "step_arguments", ()))
    return [
        Step(kind, tuple(next(values) for _ in STEP_ARGUMENTS[kind]))
        for kind in attribute(node, "steps", "").split()
    ]


def base_op(node: ir.Node) -> str:
    """The op's name, whatever type it writes."""
    return node.op_type.removesuffix(TO_FLOAT)


def native_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in model.graph if node.domain == DOMAIN]
