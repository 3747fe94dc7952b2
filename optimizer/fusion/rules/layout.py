"""Transposes and Reshapes that cancel or merge.

Transpose(f(Transpose(x, p)), q)  =  Transpose(f(x), p[q])    for f that works on each element
Reshape(Reshape(x, a), b)         =  Reshape(x, b)            where b copies no size from a

Opset conversion wraps each Softmax in a Flatten and a Reshape, which the last axis does not need.
"""

import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.query import (
    attribute,
    is_op,
    made_by,
    required_input,
    sole_consumer,
)
from fusewright.optimizer.graph.shape_values import static

_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
_ELEMENTWISE = (
    *("Abs", "Cast", "Clip", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu"),
    *("Log", "Neg", "Relu", "Selu", "Sigmoid", "Softplus", "Sqrt", "Tanh"),
)


def permutation_of(rewriter: Rewriter, transpose: ir.Node) -> list[int] | None:
    permutation = attribute(transpose, "perm")
    if permutation is not None:
        return list(permutation)
    rank = rewriter.shapes.rank(transpose.inputs[0])
    return None if rank is None else list(reversed(range(rank)))


def _merge_transposes(rewriter: Rewriter, node: ir.Node) -> bool:
    outer = permutation_of(rewriter, node)
    if outer is None:
        return False
    if outer == sorted(outer):
        rewriter.replace(node.outputs[0], required_input(node, 0))
        return True
    between, first = _elementwise_before(node)
    inner = permutation_of(rewriter, first) if first and is_op(first, "Transpose") else None
    if first is None or inner is None:
        return False
    value, names = required_input(first, 0), []
    for step in between:
        moved = rewriter.insert(node, step.op_type, [value, *step.inputs[1:]], step.attributes)
        value = moved.outputs[0]
        names.append((moved, step.name))
    merged = [inner[axis] for axis in outer]
    if merged == sorted(merged):
        rewriter.replace(node.outputs[0], value)
    else:
        rewriter.substitute(node, "Transpose", value, perm=merged)
    for moved, name in names:
        moved.name = name
    return True


def _elementwise_before(node: ir.Node) -> tuple[list[ir.Node], ir.Node | None]:
    """The run of such ops that only feeds the node, in order, and what produces their input."""
    run = []
    value = required_input(node, 0)
    while (step := made_by(value, *_ELEMENTWISE)) and sole_consumer(value):
        run.append(step)
        value = required_input(step, 0)
    return run[::-1], value.producer()


def _merge_reshapes(rewriter: Rewriter, node: ir.Node) -> bool:
    first = made_by(node.inputs[0], *_RESHAPES)
    if first is None:
        return False
    source, dims = required_input(first, 0), rewriter.shapes.dims(node.outputs[0])
    if dims is not None and dims == rewriter.shapes.dims(source):
        rewriter.replace(node.outputs[0], source)
        return True
    if not is_op(node, "Reshape"):
        return False
    target = static(rewriter.shapes.entries(node.inputs[1]))
    before, between = (rewriter.shapes.dims(v) or () for v in (source, node.inputs[0]))
    if target is None or not all(
        axis < min(len(before), len(between)) and before[axis] == between[axis]
        for axis, size in enumerate(target)
        if size == 0
    ):
        raise DeclinedError("its target may copy a size from the shape in between")
    rewriter.set_input(node, 0, source)
    return True


def _unflatten_softmax(rewriter: Rewriter, node: ir.Node) -> bool:
    softmax = made_by(node.inputs[0], "Softmax", "LogSoftmax", "Hardmax")
    flatten = made_by(softmax.inputs[0], "Flatten") if softmax else None
    if softmax is None or flatten is None or attribute(softmax, "axis", -1) not in (1, -1):
        return False
    source, shape = required_input(flatten, 0), made_by(node.inputs[1], "Shape")
    dims = rewriter.shapes.dims(source)
    restores = (dims is not None and dims == rewriter.shapes.dims(node.outputs[0])) or (
        shape is not None and shape.inputs[0] is source and not shape.attributes
    )
    last_axes = (-1,) if dims is None else (-1, len(dims) - 1)
    if not restores or attribute(flatten, "axis", 1) not in last_axes:
        return False
    if sole_consumer(softmax.outputs[0]) is None:
        raise DeclinedError("the flattened result is also needed as it is")
    rewriter.substitute(node, softmax.op_type, source, axis=-1).name = softmax.name
    return True


RULES = (
    Rule(
        "unflatten-softmax",
        "Flatten and Reshape around a Softmax over the last axis removed",
        ("Reshape",),
        _unflatten_softmax,
    ),
    Rule("merge-transposes", "Transposes cancelled or merged", ("Transpose",), _merge_transposes),
    Rule("merge-reshapes", "Reshapes cancelled or merged", _RESHAPES, _merge_reshapes),
)
