"""A 1-D Conv in float, as a 2-D one: only that gets ONNX Runtime's blocked layout and its kernels.

    Conv(x, w)  =  Squeeze(Conv(Unsqueeze(x), Unsqueeze(w)))

A Conv with one tap is a plain matrix product, which needs no other layout.
"""

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.graph.query import constant_of, constant_shape
from fusewright.optimizer.graph.unit_height import window_of_unit_height

# The runtime blocks channels by 8 or 16, and leaves a Conv with others as it is.
_BLOCK = 16
_AXES_AS_INPUT = 13


def _give_height(rewriter: Rewriter, node: ir.Node) -> bool:
    shape = constant_shape(node.inputs[1]) or ()
    if len(shape) != 3 or shape[2] == 1 or shape[0] % _BLOCK:
        return False
    weights = np.asarray(constant_of(node.inputs[1]))
    if weights.dtype != np.float32:
        return False
    rewriter.require_opset(_AXES_AS_INPUT)
    axes = rewriter.constant(node, np.array([2], np.int64), f"{node.name}_height")
    image = rewriter.emit(node, "Unsqueeze", node.inputs[0], axes)
    inputs = [image, rewriter.constant(node, weights[:, :, None], f"{node.name}_weight")]
    attributes = {**node.attributes, **window_of_unit_height(node)}
    conv, name = rewriter.insert(node, "Conv", [*inputs, *node.inputs[2:]], attributes), node.name
    rewriter.supersede(node.outputs[0], rewriter.emit(node, "Squeeze", conv.outputs[0], axes))
    conv.name = name
    return True


UNIT_HEIGHT = Rule(
    "unit-height", "1-D Conv run as a 2-D one", ("Conv",), _give_height, _AXES_AS_INPUT
)
