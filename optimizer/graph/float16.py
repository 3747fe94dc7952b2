"""The ops that may compute in float16, and the Casts that change a tensor's float type."""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import constant_of, is_op, name_of
from fusewright.optimizer.graph.shapes import Shapes

FLOAT16, FLOAT32 = ir.DataType.FLOAT16, ir.DataType.FLOAT
WITH_WEIGHTS = "Conv ConvTranspose Einsum GRU Gemm LSTM MatMul RNN"
_ARITHMETIC = "Abs Add Clip Div Erf Exp Max Min Mul Neg Pow Reciprocal Sqrt Sub Sum Where"
_ACTIVATIONS = "Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Sigmoid Softmax Tanh"
NORMS = "BatchNormalization InstanceNormalization LayerNormalization"
_POOLS = "AveragePool GlobalAveragePool GlobalMaxPool MaxPool ReduceMax ReduceMean"
_MOVES = (
    "Concat DepthToSpace Expand Flatten Gather Identity Pad Reshape Resize Slice SpaceToDepth "
    "Split Squeeze Tile Transpose Unsqueeze"
)
# Long sums and steps such as Floor are missing on purpose: they magnify rounding.
HALF_OPS = tuple(f"{WITH_WEIGHTS} {_ARITHMETIC} {_ACTIVATIONS} {NORMS} {_POOLS} {_MOVES}".split())


def float_operands(node: ir.Node, dtype: ir.DataType = FLOAT32) -> dict[int, ir.Value]:
    """By position, the inputs that have the type in which the node computes."""
    inputs = node.inputs[:1] if is_op(node, "Resize") else node.inputs
    return {at: v for at, v in enumerate(inputs) if v is not None and v.dtype == dtype}


def typed_copy(model: ir.Model) -> ir.Model:
    model = model.clone()
    Shapes(model).annotate()
    return model


def converted(editor: Editor, value: ir.Value, reader: ir.Node, dtype: ir.DataType) -> ir.Value:
    """The value in another float type: a new constant, or a Cast ahead of its reader."""
    stem, array = f"{name_of(value)}/{dtype.short_name()}", constant_of(value)
    if array is not None:
        with np.errstate(over="ignore"):
            return editor.constant(array.astype(dtype.numpy()), stem)
    cast = editor.insert_before(reader, "Cast", [value], stem, {"to": dtype.value})
    cast.type, cast.shape = ir.TensorType(dtype), value.shape
    return cast


def retype(editor: Editor, result: ir.Value, dtype: ir.DataType) -> ir.Value:
    """Let a node's result have another type. A Cast back takes its name and its readers."""
    if (before := result.dtype) is None:
        raise ValueError(f"{result} has no type")
    stem = f"{name_of(result)}/{before.short_name()}"
    restored = editor.insert_after(result, "Cast", [], stem, to=before.value)
    result.type = ir.TensorType(dtype)
    return restored
