"""Tensors whose values, and not only whose sizes, decide the shapes of others."""

import onnx_ir as ir

from fusewright.optimizer.graph.query import is_op, subgraphs_of

# By op, the operands that give the shape of its result.
_SHAPE_OPERANDS = {
    "AffineGrid": slice(1, 2),
    "CenterCropPad": slice(1, 2),
    "ConstantOfShape": slice(0, 1),
    "Expand": slice(1, 2),
    "OneHot": slice(1, 2),
    "Pad": slice(1, 2),
    "Range": slice(0, 3),
    "Reshape": slice(1, 2),
    "Resize": slice(2, 4),
    "Slice": slice(1, 5),
    "Split": slice(1, 2),
    "Tile": slice(1, 2),
    "TopK": slice(1, 2),
}
# What shapes are computed with. An id that reaches a size through a layer is mere data.
_ARITHMETIC = {
    *("Abs", "Add", "Ceil", "Clip", "Div", "Floor", "Max", "Min", "Mod", "Mul", "Neg", "Sub"),
    *("And", "Equal", "Greater", "GreaterOrEqual", "If", "Less", "LessOrEqual", "Not", "Or"),
    *("Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"),
    *("ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum", "Squeeze", "Unsqueeze", "Where"),
}
_MOST_ENTRIES = 64


def could_be_a_shape(value: ir.Value) -> bool:
    """An integer scalar, or a short vector of one length."""
    if value.shape is None or value.dtype not in (ir.DataType.INT32, ir.DataType.INT64):
        return False
    is_short = all(isinstance(size, int) and 0 < size <= _MOST_ENTRIES for size in value.shape)
    return is_short and len(value.shape) <= 1


def shape_inputs(model: ir.Model) -> set[ir.Value]:
    """Those among the model's inputs."""
    waiting = [
        value
        for node in model.graph.all_nodes()
        if is_op(node, *_SHAPE_OPERANDS)
        for value in node.inputs[_SHAPE_OPERANDS[node.op_type]]
    ]
    reached = set()
    while waiting:
        if (value := waiting.pop()) is None or value in reached:
            continue
        reached.add(value)
        if (node := value.producer()) is not None and is_op(node, *_ARITHMETIC):
            waiting += [*node.inputs, *(x for body in subgraphs_of(node) for x in body.outputs)]
    return {value for value in model.graph.inputs if value in reached and could_be_a_shape(value)}
