"""Computes one node whose inputs are all constant.

The runtime does the arithmetic, so a folded value is the one that it would have computed. Ops
that only move elements skip the cost of a session, and work for types that it cannot return.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.fusion.rewriter import Rewriter
from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.extract import isolate, with_outputs
from fusewright.optimizer.graph.query import attribute, constant_of, is_op
from fusewright.optimizer.graph.shape_values import static
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.runtimes.tap import open_model

Array = NDArray[Any]

_MOVES: dict[str, Callable[[ir.Node, list[Array]], Array]] = {
    "Concat": lambda node, arrays: np.concatenate(arrays, attribute(node, "axis")),
    "Gather": lambda node, arrays: np.take(arrays[0], arrays[1], attribute(node, "axis", 0)),
    "Transpose": lambda node, arrays: arrays[0].transpose(attribute(node, "perm")),
}


def evaluate(rewriter: Rewriter, node: ir.Node) -> list[Array]:
    """An array for each output that has a name."""
    arrays = [array for array in map(constant_of, node.inputs) if array is not None]
    shape = static(rewriter.shapes.dims(node.outputs[0]))
    try:
        if shape is not None and is_op(node, "Flatten", "Reshape", "Squeeze", "Unsqueeze"):
            return [arrays[0].reshape(shape)]
        if node.op_type in _MOVES:
            return [np.asarray(_MOVES[node.op_type](node, arrays))]
        return _run(rewriter, node)
    except (IndexError, RuntimeRefusalError, ValueError) as error:
        raise DeclinedError(f"it cannot be computed ahead of time: {error}") from error


def _run(rewriter: Rewriter, node: ir.Node) -> list[Array]:
    names = [value.name for value in node.outputs if value.name]
    model = with_outputs(isolate(rewriter.model, [node]), names)
    outputs = open_model(model, rewriter.scratch, threads=1, optimize=False).run({}, names)
    # A copy, since the runtime's own buffer would keep the whole session's memory alive.
    return [np.array(array) for array in outputs.values()]
