"""Hides from calibration the values that cannot reach the outputs.

In Relu(a + b), a matters only down to -b. A residual branch often has a long negative tail, and a
range that covered it would spend most of its levels on values that the ReLU turns into zero.
"""

import onnx_ir as ir

from optimizer.graph.editor import Editor
from optimizer.graph.query import is_op, name_of, required_input, sole_consumer


def with_irrelevant_values_clipped(model: ir.Model) -> ir.Model:
    """A copy with the same outputs, in which each such `a` is max(a, -max(b, 0))."""
    model = model.clone()
    editor = Editor(model)
    for add in [node for node in model.graph if is_op(node, "Add")]:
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
    return model
