"""Joins each layer with the steps after it that one kernel can apply, as `fusion/groups.py` does.

It works on steps, so it sees through the Q/DQ pairs of a quantized model.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from fusewright.optimizer.reporting.steps import Operation

_ACTIVATIONS = (["Relu"], ["LeakyRelu"], ["Clip"], ["HardSwish"])
_GATES = {"Sigmoid": "SiLU", "HardSigmoid": "HardSwish"}


def group_steps(steps: Sequence[Operation]) -> list[Operation]:
    """Changes the steps. A group takes the place of its last member."""
    readers: dict[Operation, list[Operation]] = defaultdict(list)
    for step in steps:
        for source in step.inputs:
            readers[source].append(step)
    owner: dict[Operation, Operation] = {}
    ends: dict[Operation, Operation] = {}
    # Of two layers that meet in an Add, the later one takes it.
    for layer in reversed(steps):
        if layer.role == "layer" and not layer.is_native:
            members = _take_epilogue(layer, readers, owner)
            owner.update(dict.fromkeys((layer, *members), layer))
            ends[members[-1] if members else layer] = layer
    grouped = [ends.get(step, step) for step in steps if step in ends or step not in owner]
    for step in grouped:
        sources = (owner.get(source, source) for source in step.inputs)
        step.inputs = [source for source in dict.fromkeys(sources) if source is not step]
    return grouped


def _take_epilogue(
    layer: Operation,
    readers: Mapping[Operation, list[Operation]],
    taken: Mapping[Operation, Operation],
) -> list[Operation]:
    members: list[Operation] = []

    def following() -> list[Operation]:
        found = readers[members[-1] if members else layer]
        return [] if any(step in taken or step.is_native for step in found) else found

    for is_bias in (True, False) if layer.ops == ["MatMul"] else (False,):
        after = following()
        if [step.ops for step in after] == [["Add"]] and (after[0].has_constant or not is_bias):
            members += after
            layer.ops.append("Add")
    after = following()
    if len(after) == 1 and after[0].ops in _ACTIVATIONS:
        members += after
        layer.ops += after[0].ops
    elif [step.ops for step in after[1:]] == [["Mul"]] and readers[after[0]] == after[1:]:
        name = _GATES.get(after[0].ops[0])
        if name:
            members += after
            layer.ops.append(name)
    for member in members:
        layer.inputs = [*layer.inputs, *member.inputs]
        layer.results += member.results
        layer.shape = member.shape or layer.shape
    return members
