"""Reports each layer's group of ops as if a rule had fused it.

A group stays standard ops in the float model: the runtime, the quantizer and our kernels fuse it.
"""

import onnx_ir as ir

from fusewright.optimizer.graph.epilogue import ANY_ADD, BIAS, SINGLE_OP_ACTIVATIONS, FusedGroup
from fusewright.optimizer.graph.layers import find_groups
from fusewright.optimizer.graph.query import is_constant, is_op, name_of, sole_consumer
from fusewright.optimizer.report import Declined, Fusion

_RULES = {
    BIAS: ("group-bias", "MatMul grouped with its bias Add"),
    "Add": ("group-residual", "Layer grouped with a residual Add, before or after its activation"),
    "Relu": ("group-relu", "Layer grouped with its ReLU"),
    "LeakyRelu": ("group-leakyrelu", "Layer grouped with its LeakyReLU"),
    "Clip": ("group-clip", "Layer grouped with its Clip"),
    "HardSwish": ("group-hardswish", "Layer grouped with its HardSwish"),
    "SiLU": ("group-silu", "Layer grouped with its SiLU"),
}


def report_groups(model: ir.Model) -> list[Fusion]:
    fusions = {part: Fusion(rule=rule, description=text) for part, (rule, text) in _RULES.items()}
    groups = find_groups(model)
    late = _with_residual_after_activation(groups)
    for group in groups:
        name = name_of(group.anchor)
        for part in (*group.parts, *["Add"] * (group.anchor in late)):
            fusions[part].fired.append(name)
        if set(group.parts) <= set(ANY_ADD):
            for reader in group.output.consumers():
                if is_op(reader, *SINGLE_OP_ACTIVATIONS):
                    declined = Declined(node=name, reason=_why_apart(group.output))
                    fusions[reader.op_type].declined.append(declined)
    return [fusion for fusion in fusions.values() if fusion.fired or fusion.declined]


def _with_residual_after_activation(groups: list[FusedGroup]) -> set[ir.Node]:
    """Darknet's order. Kernels fuse this Add, but it need not share the layer's precision."""
    taken = {node for group in groups for node in group.epilogue}
    owners = {
        add: group.anchor
        for group in groups
        if "Add" not in group.parts
        and (add := sole_consumer(group.output)) is not None
        and is_op(add, "Add")
        and add not in taken
        and not any(map(is_constant, add.inputs))
    }
    return set(owners.values())


def _why_apart(value: ir.Value) -> str:
    if sole_consumer(value) is None:
        return "the result is also needed before the activation"
    return "the limits of the Clip are not constant"
