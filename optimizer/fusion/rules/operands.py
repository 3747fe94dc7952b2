"""Neighbours that a layer's own attributes and inputs can express.

Conv(Pad(x, p))   =  Conv(x, pads + p)    for zeros added to the spatial axes
MatMul(x, w) + b  =  Gemm(x, w, b)        for a matrix x; on more axes the two form a group
"""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.affine import FLOAT_TYPES
from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.layers import matmul_biased_by
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    input_at,
    made_by,
    required_input,
)


def _pad_into_conv(rewriter: Rewriter, node: ir.Node) -> bool:
    pad, rank = made_by(node.inputs[0], "Pad"), rewriter.shapes.rank(node.inputs[1])
    if pad is None or rank is None:
        return False
    if attribute(node, "auto_pad", "NOTSET").startswith("SAME"):
        raise DeclinedError("the Conv works out its own padding")
    amounts = _zero_padding(pad, rank)
    if (amounts < 0).any():
        raise DeclinedError("the Pad crops")
    if amounts[:, :2].any():
        raise DeclinedError("the Pad extends the batch or the channels")
    pads = amounts[:, 2:].ravel() + attribute(node, "pads", 0)
    node.attributes.pop("auto_pad", None)
    node.attributes.add(ir.AttrInt64s("pads", pads.tolist()))
    rewriter.set_input(node, 0, pad.inputs[0])
    return True


def _zero_padding(pad: ir.Node, rank: int) -> np.ndarray:
    """The amounts before and after each axis, as two rows."""
    pads, fill, axes = (constant_of(input_at(pad, index)) for index in (1, 2, 3))
    if pads is None or any(v is not None and constant_of(v) is None for v in pad.inputs[2:]):
        raise DeclinedError("the Pad's amounts or value are not constant")
    if attribute(pad, "mode", "constant") != "constant" or (fill is not None and fill.any()):
        raise DeclinedError("the Pad does not fill with zeros")
    amounts = np.zeros((2, rank), np.int64)
    amounts[:, slice(None) if axes is None else axes] = pads.reshape(2, -1)
    return amounts


def _matmul_add_into_gemm(rewriter: Rewriter, node: ir.Node) -> bool:
    matmul = matmul_biased_by(node)
    if matmul is None or rewriter.shapes.rank(matmul.inputs[0]) != 2:
        return False
    if required_input(matmul, 1).dtype not in FLOAT_TYPES:
        raise DeclinedError("the runtime has no Gemm for integers")
    bias = next(value for value in node.inputs if value is not matmul.outputs[0])
    rewriter.substitute(node, "Gemm", *matmul.inputs, bias).name = matmul.name
    return True


RULES = (
    Rule("pad-into-conv", "Pad folded into the Conv after it", ("Conv",), _pad_into_conv),
    Rule(
        "matmul-add-into-gemm", "MatMul and its bias made a Gemm", ("Add",), _matmul_add_into_gemm
    ),
)
