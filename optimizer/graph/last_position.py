"""A decoder may predict only after its last token, which saves its user time on a prompt.

Judging wants a prediction after every token, and one call then gives a hundred instead of one.
"""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.flow import reached_from
from fusewright.optimizer.graph.query import attribute, constant_of, input_at, is_op, sole_consumer


def picks_last_position(model: ir.Model) -> bool:
    return bool(_picking_nodes(model))


def with_every_position(model: ir.Model) -> ir.Model:
    """A copy without that choice, or the model itself. All names stay."""
    if not picks_last_position(model):
        return model
    model = model.clone()
    nodes = _picking_nodes(model)
    for node in nodes:
        node.op_type = "Identity"
        node.attributes.clear()
        node.resize_inputs(1)
    for value in reached_from(model.graph, nodes[0].outputs, through=lambda node: True):
        value.shape = None
    return model


def _picking_nodes(model: ir.Model) -> list[ir.Node]:
    for node in reversed(model.graph):
        if is_op(node, "Slice") and _holds(node, 1, [-1]) and _holds(node, 3, [1]):
            return [node]
        if is_op(node, "Gather") and attribute(node, "axis", 0) == 1:
            restoring = sole_consumer(node.outputs[0])
            if _holds(node, 1, [-1]):
                return [node]
            if _holds(node, 1, -1) and restoring and is_op(restoring, "Unsqueeze"):
                return [node, restoring]
    return []


def _holds(node: ir.Node, index: int, wanted: int | list[int]) -> bool:
    found = constant_of(input_at(node, index))
    return found is not None and np.array_equal(found, wanted)
