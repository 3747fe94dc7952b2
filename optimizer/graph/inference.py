"""The types and shapes of inner values. The runtime cannot infer them through our ops."""

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from fusewright.optimizer.graph.query import attribute, is_op, required_input


def infer_inner_shapes(model: ir.Model) -> None:
    declared = [(output, output.shape) for output in model.graph.outputs]
    ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model)
    _forget_wrong_sizes(model.graph)
    for output, shape in declared:
        output.shape = shape


def declare(value: ir.Value, dtype: ir.DataType) -> None:
    """State a type that follows from the value's use. Inference stops at an op it does not know."""
    if value.dtype is None:
        value.type = ir.TensorType(dtype)  # Setting dtype would reach its clones.


def _forget_wrong_sizes(graph: ir.Graph) -> None:
    """From the first pool that inference gets wrong, only ranks can be trusted."""
    is_wrong = False
    for node in graph:
        is_wrong = is_wrong or _counts_a_window_beyond_its_input(node)
        for value in node.outputs if is_wrong else ():
            if value.shape is not None:
                value.shape = ir.Shape([None] * len(value.shape))


def _counts_a_window_beyond_its_input(node: ir.Node) -> bool:
    """Up to opset 21 inference does so when it rounds up, and the runtime does not."""
    if not is_op(node, "MaxPool", "AveragePool", "LpPool") or not attribute(node, "ceil_mode", 0):
        return False
    before, after = required_input(node, 0).shape, node.outputs[0].shape
    if before is None or after is None:
        return False
    strides = attribute(node, "strides", [1] * len(before))
    pads = attribute(node, "pads", [0] * len(before))
    return any(
        isinstance(size, int) and isinstance(windows, int) and (windows - 1) * stride >= size + pad
        for size, windows, stride, pad in zip(before[2:], after[2:], strides, pads, strict=False)
    )
