"""Hides from calibration the values that cannot reach the outputs.

In Relu(a + b), a matters only down to -b. A residual branch often has a long negative tail, and a
range that covered it would spend most of its levels on values that the ReLU turns into zero.
HardSwish, SiLU and GELU discard such a tail too, below a floor of their own.
"""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.epilogue import links_after, name_of_nodes, readers_of
from fusewright.optimizer.graph.query import is_op, name_of, required_input, sole_consumer

# Below these the result is within 0.001 of zero. HardSwish's allows for a rounded zero point.
_FLOORS = {"HardSwish": -3.25, "Gelu": -4.0, "SiLU": -9.5}


def with_irrelevant_values_clipped(model: ir.Model) -> ir.Model:
    """A copy with the same outputs, in which each such `a` is raised to its floor."""
    model = model.clone()
    editor = Editor(model)
    for add in [node for node in model.graph.all_nodes() if is_op(node, "Add")]:
        if not is_op(sole_consumer(add.outputs[0]), "Relu"):
            continue
        is_private = [sole_consumer(required_input(add, side)) is add for side in (0, 1)]
        for side in (0, 1):
            branch, other = required_input(add, side), required_input(add, 1 - side)
            if is_private[side] and is_op(branch.producer(), "Conv"):
                stem = name_of(branch)
                positive = editor.insert_before(add, "Relu", [other], stem)
                floor = editor.insert_before(add, "Neg", [positive], stem)
                clipped = editor.insert_before(add, "Max", [branch, floor], stem)
                add.replace_input_with(side, clipped)
                branch.name, clipped.name = clipped.name, branch.name
    for node in [node for node in model.graph.all_nodes() if is_op(node, "Conv", "Add")]:
        value, stem = node.outputs[0], name_of(node.outputs[0])
        if value.dtype == ir.DataType.FLOAT and (lowest := _floor_after(node)):
            floor = editor.constant(np.float32(lowest), f"{stem}/floor")
            editor.insert_after(value, "Max", [floor], f"{stem}/raised")
    return model


def _floor_after(node: ir.Node) -> float | None:
    """Below it, the activation that alone reads the node's result gives zero."""
    link = next(links_after(node, readers_of), None)
    if link is None or is_op(link[0], "HardSigmoid"):
        return None
    return _FLOORS.get(name_of_nodes(link))
