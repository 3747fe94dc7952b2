"""Elementwise: activations and arithmetic on a native image, as an epilogue with no layer."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.qdq import QUANTIZE, activation_behind
from fusewright.optimizer.graph.query import is_op
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.epilogue import Epilogue, longest, op_types_of, taking
from fusewright.optimizer.native.native_op import Context, Match, NativeOp

# With fewer, an elementwise kernel would spend its time on padding.
_FEWEST_CHANNELS = 8


def _match(node: ir.Node, context: Context) -> Match | None:
    # The runtime makes one integer kernel of DQ -> op -> Q, if the Q is left to it.
    if is_op(node, QUANTIZE) and not context.layout.comes_from_kernel(node.inputs[0]):
        return None
    for source, start in _starts(node, context):
        first = taking(start, node)
        if epilogue := first and longest(first, context.layout.is_only_entered):
            label = "+".join(op_types_of(epilogue.nodes))
            return Match(epilogue.nodes, [source], {}, label, epilogue=epilogue)
    return None


def _starts(node: ir.Node, context: Context) -> Iterator[tuple[ir.Value, Epilogue]]:
    """For each native image that the node reads, what is stored, and how to restore it."""
    for value in node.inputs:
        if value is None or not context.layout.is_native(value) or value.dtype != ir.DataType.FLOAT:
            continue
        # A graph output keeps the shape that it was declared with, even one of the wrong rank.
        channels = value.shape[1] if value.shape is not None and len(value.shape) == 4 else None
        if not isinstance(channels, int) or channels < _FEWEST_CHANNELS:
            continue
        stored = activation_behind(value)
        scale, zero_point = (stored.grid.scale, stored.grid.zero_point) if stored else (1.0, 0)
        scales = np.full(channels, scale)
        start = Epilogue((), value, scales, -zero_point * scales, on_images=True)
        yield stored.levels if stored else value, start


OP = NativeOp(ops.ELEMENTWISE, "unscaled = Cast <to = 1> (input)", lambda node: True, _match)
