"""Nodes that do nothing, or that repeat another.

Constants are matched exactly, so x + 1e-12 stays. Left alone: Dropout that may be in training or
whose mask is read, random ops, ops with bodies, and an Identity that gives an output its name.
"""

from collections.abc import Callable, Hashable

import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.mapped import array_of
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    graph_of,
    has_body,
    input_at,
    is_op,
    is_unused,
    made_by,
    name_of,
    required_input,
)
from fusewright.optimizer.graph.randomness import is_random
from fusewright.optimizer.graph.shapes import Shapes

# Larger constants count as equal only where they are the same tensor.
_MAX_COMPARED_SIZE = 256
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}


def _lift_constant(rewriter: Rewriter, node: ir.Node) -> bool:
    result = node.outputs[0]
    if result.is_graph_output() or "value_string" in node.attributes:
        return False
    tensor = ir.convenience.get_const_tensor(result)
    if tensor is None:
        return False
    rewriter.supersede(result, rewriter.constant(node, tensor, name_of(result)))
    return True


def _identity(rewriter: Rewriter, node: ir.Node) -> bool:
    if not rewriter.can_bypass(node.outputs[0], required_input(node, 0)):
        return False
    rewriter.replace(node.outputs[0], required_input(node, 0))
    return True


def _dropout(rewriter: Rewriter, node: ir.Node) -> bool:
    if is_random(node):
        raise DeclinedError("it may be in training mode")
    if not all(map(is_unused, node.outputs[1:])):
        raise DeclinedError("its mask is used")
    rewriter.replace(node.outputs[0], required_input(node, 0))
    return True


def _keeps_shape(shapes: Shapes, node: ir.Node) -> bool:
    dims = shapes.dims(node.outputs[0])
    return dims is not None and dims == shapes.dims(node.inputs[0])


def _keeps_type(_: Shapes, node: ir.Node) -> bool:
    return node.outputs[0].type is not None and node.outputs[0].type == required_input(node, 0).type


def _slices_nothing_off(shapes: Shapes, node: ir.Node) -> bool:
    steps = shapes.entries(input_at(node, 4)) if input_at(node, 4) else (1,)
    return steps is not None and set(steps) == {1} and _keeps_shape(shapes, node)


def _scales_by_one(_: Shapes, resize: ir.Node) -> bool:
    scales = constant_of(input_at(resize, 2))
    from_corner = attribute(resize, "coordinate_transformation_mode") == "asymmetric"
    return from_corner and scales is not None and set(scales.flat) == {1}


_DOES_NOTHING: dict[str, Callable[[Shapes, ir.Node], bool]] = {
    **dict.fromkeys(("Expand", "Flatten", "Reshape", "Squeeze", "Tile"), _keeps_shape),
    **dict.fromkeys(("Cast", "CastLike"), _keeps_type),
    **dict.fromkeys(("Concat", "Max", "Mean", "Min", "Sum"), lambda _, n: len(n.inputs) == 1),
    "Pad": lambda shapes, node: set(shapes.entries(input_at(node, 1)) or ()) == {0},
    "Resize": _scales_by_one,
    "Slice": _slices_nothing_off,
    "Split": lambda _, node: len(node.outputs) == 1,
}


def _no_op(rewriter: Rewriter, node: ir.Node) -> bool:
    if not _DOES_NOTHING[node.op_type](rewriter.shapes, node):
        return False
    rewriter.replace(node.outputs[0], required_input(node, 0))
    return True


def _neutral_arithmetic(rewriter: Rewriter, node: ir.Node) -> bool:
    for side in (1, 0) if is_op(node, "Add", "Mul") else (1,):
        constant, operand = constant_of(node.inputs[side]), required_input(node, 1 - side)
        if constant is None or (constant != _NEUTRAL[node.op_type]).any():
            continue
        dims = rewriter.shapes.dims(operand)
        if constant.ndim and (dims is None or dims != rewriter.shapes.dims(node.outputs[0])):
            raise DeclinedError("the constant may broadcast the result to a larger shape")
        rewriter.replace(node.outputs[0], operand)
        return True
    return False


def _neutral_fill(rewriter: Rewriter, node: ir.Node) -> bool:
    """x + zeros_like(x) and x * exp(-zeros_like(x)), as VITS has them in place of a condition."""
    for side in (1, 0) if is_op(node, "Add", "Mul") else (1,):
        fill, operand = _fill_of(node.inputs[side]), required_input(node, 1 - side)
        if fill is None or fill[0] != _NEUTRAL[node.op_type]:
            continue
        if not _is_as_large(operand, fill[1]):
            raise DeclinedError("the fill may broadcast the result to a larger shape")
        rewriter.replace(node.outputs[0], operand)
        return True
    return False


def _fill_of(value: ir.Value | None) -> tuple[float, ir.Value] | None:
    """The number in all of its places, and the tensor whose shape it has."""
    if step := made_by(value, "Neg", "Exp"):
        fill = _fill_of(step.inputs[0])
        return (float(is_op(step, "Exp")), fill[1]) if fill and fill[0] == 0 else None
    node = made_by(value, "ConstantOfShape")
    shape = made_by(node.inputs[0], "Shape") if node else None
    if node is None or shape is None or shape.attributes:
        return None
    number = attribute(node, "value")
    return 0.0 if number is None else array_of(number).item(), required_input(shape, 0)


def _is_as_large(value: ir.Value, other: ir.Value) -> bool:
    arithmetic = made_by(value, *_NEUTRAL)
    return value is other or (arithmetic is not None and other in arithmetic.inputs)


def _duplicate(rewriter: Rewriter, node: ir.Node) -> bool:
    # The runtime fuses a DequantizeLinear into its reader, so each reader may keep its own.
    if is_op(node, "DequantizeLinear", "Identity") or is_random(node) or has_body(node):
        return False
    twin = rewriter.seen.setdefault(_signature(node), node)
    if twin is node:
        return False
    if twin.graph is None or _signature(twin) != _signature(node):  # It was rewritten since.
        rewriter.seen[_signature(node)] = node
        return False
    pairs = [(a, b) for a, b in zip(node.outputs, twin.outputs, strict=True) if not is_unused(a)]
    for old, new in pairs:
        rewriter.replace(old, new)
    return bool(pairs)


def _signature(node: ir.Node) -> Hashable:
    attributes = tuple(
        (name, _tensor_key(found.value) if found.type == ir.AttributeType.TENSOR else repr(found))
        for name, found in sorted(node.attributes.items())
    )
    operands = tuple(
        _tensor_key(value.const_value)
        if value is not None and value.const_value is not None and not value.is_graph_input()
        else value
        for value in node.inputs
    )
    outputs = tuple(bool(value.name) for value in node.outputs)
    return node.graph, node.op_type, operands, attributes, outputs


def _tensor_key(tensor: ir.TensorProtocol) -> Hashable:
    if tensor.size > _MAX_COMPARED_SIZE or tensor.dtype == ir.DataType.STRING:
        return id(tensor)
    return tensor.dtype, tensor.shape.numpy(), array_of(tensor).tobytes()


def _plain_number(rewriter: Rewriter, node: ir.Node) -> bool:
    """JAX and TensorFlow give a number the rank of its partner, which hides it from patterns."""
    for index, value in enumerate(node.inputs):
        array = constant_of(value)
        if value is None or array is None or array.size != 1 or array.ndim < 2:
            continue
        partner = node.inputs[1 - index]
        if constant_of(partner) is None and (rewriter.shapes.rank(partner) or 0) >= array.ndim:
            number = rewriter.constant(node, array.reshape(()), name_of(value))
            rewriter.set_input(node, index, number)
            return True
    return False


def _constant_if(rewriter: Rewriter, node: ir.Node) -> bool:
    condition = constant_of(node.inputs[0])
    if condition is None:
        return False
    branch: ir.Graph = attribute(node, "then_branch" if condition.all() else "else_branch")
    results, members = list(branch.outputs), list(branch)
    branch.outputs.clear()
    branch.remove(members)
    for name in list(branch.initializers):
        graph_of(node).register_initializer(branch.initializers.pop(name))
    node.prepend(members)
    for old, new in [
        (a, b) for a, b in zip(node.outputs, results, strict=True) if not is_unused(a)
    ]:
        rewriter.replace(old, new)
    return True


RULES = (
    Rule("lift-constants", "Constant node made an initializer", ("Constant",), _lift_constant),
    Rule("identity", "Identity removed", ("Identity",), _identity),
    Rule("dropout", "Dropout removed", ("Dropout",), _dropout),
    Rule("no-op", "Node that leaves its input as it is removed", tuple(_DOES_NOTHING), _no_op),
    Rule("neutral-arithmetic", "x + 0 and x * 1 removed", tuple(_NEUTRAL), _neutral_arithmetic),
    Rule(
        "neutral-fill",
        "x + zeros and x * ones of its shape removed",
        tuple(_NEUTRAL),
        _neutral_fill,
    ),
    Rule("plain-number", "Constant of one element made a scalar", tuple(_NEUTRAL), _plain_number),
    Rule("constant-if", "If replaced by the branch that it always takes", ("If",), _constant_if),
    Rule("duplicates", "Node that repeats another removed", (), _duplicate),
)
