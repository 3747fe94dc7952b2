"""Reads activations and arithmetic on a native image as an epilogue with no layer before it."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.qdq import QUANTIZE, activation_behind
from fusewright.optimizer.graph.query import is_op
from fusewright.optimizer.native.epilogue import Epilogue, longest, taking
from fusewright.optimizer.native.layout import Layout

# With fewer, an elementwise kernel would spend its time on padding.
_FEWEST_CHANNELS = 8


def read_elementwise(node: ir.Node, layout: Layout) -> tuple[ir.Value, Epilogue] | None:
    """The kernel's input, and the epilogue that begins with the node."""
    # The runtime makes one integer kernel of DQ -> op -> Q, if the Q is left to it.
    if is_op(node, QUANTIZE) and not layout.comes_from_kernel(node.inputs[0]):
        return None
    for source, start in _starts(node, layout):
        first = taking(start, node)
        if epilogue := first and longest(first, layout.is_only_entered):
            return source, epilogue
    return None


def _starts(node: ir.Node, layout: Layout) -> Iterator[tuple[ir.Value, Epilogue]]:
    """For each native image that the node reads, what is stored, and how to restore it."""
    for value in node.inputs:
        if value is None or not layout.is_native(value) or value.dtype != ir.DataType.FLOAT:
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
