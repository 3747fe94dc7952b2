"""Each layer with the ops after it that one kernel can apply before it stores its result.

A group stays standard ops in the float model: the runtime, the quantizer and our kernels fuse it.
"""

from dataclasses import dataclass

import onnx_ir as ir

from fusewright.optimizer.fusion.layers import LAYER_OPS
from fusewright.optimizer.graph.query import attribute, is_constant, is_op, name_of, sole_consumer
from fusewright.optimizer.report import Declined, Fusion

_SINGLE_OP_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "HardSwish")
_RULES = {
    "Bias": ("group-bias", "MatMul grouped with its bias Add"),
    "Add": ("group-residual", "Layer grouped with a residual Add, before or after its activation"),
    "Relu": ("group-relu", "Layer grouped with its ReLU"),
    "LeakyRelu": ("group-leakyrelu", "Layer grouped with its LeakyReLU"),
    "Clip": ("group-clip", "Layer grouped with its Clip"),
    "HardSwish": ("group-hardswish", "Layer grouped with its HardSwish"),
    "SiLU": ("group-silu", "Layer grouped with its SiLU"),
}


@dataclass(frozen=True)
class FusedGroup:
    anchor: ir.Node
    epilogue: tuple[ir.Node, ...]
    """A bias Add, a residual Add and an activation, each optional, in that order.

    An Add may broadcast. SiLU is two nodes, Sigmoid and Mul, and so may HardSwish be.
    """
    parts: tuple[str, ...] = ()
    """What the epilogue does: Bias, Add, or the name of the activation."""

    @property
    def label(self) -> str:
        return "+".join([self.anchor.op_type, *self.parts]).replace("Bias", "Add")

    @property
    def output(self) -> ir.Value:
        return (self.epilogue[-1] if self.epilogue else self.anchor).outputs[0]


def find_groups(model: ir.Model) -> list[FusedGroup]:
    """A group for every Conv, ConvTranspose, Gemm and MatMul of the main graph, in order."""
    taken: set[ir.Node] = set()
    groups = []
    # Of two layers that meet in an Add the later one takes it: the other's result is ready by then.
    for node in reversed(model.graph):
        if is_op(node, *LAYER_OPS):
            groups.append(_group_at(node, taken))
            taken.update(groups[-1].epilogue)
    return groups[::-1]


def report_groups(model: ir.Model) -> list[Fusion]:
    fusions = {part: Fusion(rule=rule, description=text) for part, (rule, text) in _RULES.items()}
    groups = find_groups(model)
    late = _with_residual_after_activation(groups)
    for group in groups:
        name = name_of(group.anchor)
        for part in (*group.parts, *["Add"] * (group.anchor in late)):
            fusions[part].fired.append(name)
        if set(group.parts) <= {"Bias", "Add"}:
            for reader in group.output.consumers():
                if is_op(reader, *_SINGLE_OP_ACTIVATIONS):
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


def _group_at(anchor: ir.Node, taken: set[ir.Node]) -> FusedGroup:
    epilogue: list[ir.Node] = []
    parts: list[str] = []
    value = anchor.outputs[0]
    for part in ("Bias", "Add") if is_op(anchor, "MatMul") else ("Add",):
        add = sole_consumer(value)
        if add is None or not is_op(add, "Add") or add in taken:
            break
        if part == "Add" or any(map(is_constant, add.inputs)):
            epilogue.append(add)
            parts.append(part)
            value = add.outputs[0]
    if activation := _activation_of(value):
        parts.append(activation[0])
        epilogue += activation[1]
    return FusedGroup(anchor, tuple(epilogue), tuple(parts))


def _activation_of(value: ir.Value) -> tuple[str, list[ir.Node]] | None:
    reader = sole_consumer(value)
    if reader is None:
        return gated_activation_of(value)
    limits_fixed = all(limit is None or is_constant(limit) for limit in reader.inputs[1:])
    if is_op(reader, *_SINGLE_OP_ACTIVATIONS) and limits_fixed:
        return reader.op_type, [reader]
    return None


def gated_activation_of(value: ir.Value) -> tuple[str, list[ir.Node]] | None:
    """x * Sigmoid(x), or x * HardSigmoid(x) with the slope that makes it HardSwish."""
    readers = value.consumers()
    if len(readers) != 2 or value.is_graph_output():
        return None
    gate, product = readers if is_op(readers[1], "Mul") else readers[::-1]
    if not is_op(product, "Mul") or product.graph is not value.graph:
        return None
    if is_op(gate, "Sigmoid", "HardSigmoid") and sole_consumer(gate.outputs[0]) is product:
        if is_op(gate, "Sigmoid"):
            return "SiLU", [gate, product]
        if (
            abs(attribute(gate, "alpha", 0.2) - 1 / 6) < 1e-6
            and attribute(gate, "beta", 0.5) == 0.5
        ):
            return "HardSwish", [gate, product]
    return None
