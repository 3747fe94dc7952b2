"""A classifier reads one token of its last block, so the others need not be computed.

Gather(f(x, y), i)  =  f(Gather(x, i), Gather(y, i))    for f that works on each row by itself

Only for the first or last row, which is there even in an operand that broadcasts along the axis.
"""

import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    is_constant,
    is_op,
    required_input,
)
from fusewright.optimizer.graph.rows import is_row_wise


def _select_early(rewriter: Rewriter, gather: ir.Node) -> bool:
    index, rank = constant_of(gather.inputs[1]), rewriter.shapes.rank(gather.inputs[0])
    if index is None or index.shape != () or index.item() not in (0, -1) or not rank:
        return False
    axis = attribute(gather, "axis", 0) % rank
    region = _row_wise_before(rewriter, gather, rank) if rank >= 3 and axis < rank - 1 else []
    if not any(is_op(node, "MatMul") for node in region):
        return False

    selected: dict[ir.Value | None, ir.Value] = {}
    copies = []
    for node in region:
        for value in node.inputs:
            if value is not None and not is_constant(value) and value not in selected:
                selected[value] = rewriter.emit(
                    gather, "Gather", value, gather.inputs[1], axis=axis
                )
        inputs = [selected.get(value, value) for value in node.inputs]
        copy = rewriter.insert(gather, node.op_type, inputs, node.attributes)
        selected[node.outputs[0]] = copy.outputs[0]
        copies.append((copy, node.name))
    rewriter.supersede(gather.outputs[0], selected[gather.inputs[0]])
    for copy, name in copies:
        copy.name = name
    return True


def _row_wise_before(rewriter: Rewriter, gather: ir.Node, rank: int) -> list[ir.Node]:
    """Such nodes whose results only the Gather needs, each after those that it reads."""
    region: dict[ir.Node, None] = {gather: None}
    waiting = [required_input(gather, 0)]
    while waiting:
        value = waiting.pop()
        node = value.producer()
        if node is None or node in region or node.graph is not gather.graph:
            continue
        is_private = not value.is_graph_output() and all(r in region for r in value.consumers())
        if is_private and is_row_wise(node, rewriter.shapes, rank):
            region[node] = None
            waiting += filter(None, node.inputs)
    return list(region)[:0:-1]


RULES = (
    Rule(
        "select-early",
        "One row picked ahead of the layers that made it",
        ("Gather",),
        _select_early,
    ),
)
