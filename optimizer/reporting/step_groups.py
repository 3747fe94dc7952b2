"""Joins each layer with the steps after it that one kernel can apply.

It works on steps, so it sees through the Q/DQ pairs of a quantized model.
"""

from collections.abc import Mapping, Sequence

from fusewright.optimizer.graph.epilogue import BIAS, group_order, in_order, link_name, links_after
from fusewright.optimizer.reporting.steps import Operation, readers_of_steps


def group_steps(steps: Sequence[Operation]) -> list[Operation]:
    """Changes the steps. A group takes the place of its last member."""
    readers = readers_of_steps(steps)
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
    def name_of(link: list[Operation]) -> str:
        if any(step in taken or step.is_native for step in link):
            return ""
        return link_name([op for step in link for op in step.ops], link[0].has_constant)

    members: list[Operation] = []
    order = group_order("+".join(layer.ops))
    for name, link in in_order(links_after(layer, readers.__getitem__), order, name_of):
        layer.ops.append("Add" if name == BIAS else name)
        members += link
    for member in members:
        layer.inputs = [*layer.inputs, *member.inputs]
        layer.results += member.results
        layer.shape = member.shape or layer.shape
    return members
