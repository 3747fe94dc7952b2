"""Finds on the CPU how large each tensor of a model is in a call.

Any of them may be the input of an engine, where TensorRT takes only pieces of a graph.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.bodies import can_carry_out, graphs_within
from fusewright.optimizer.graph.declared_shapes import with_declared_shapes
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.graph.shape_tensors import could_be_a_shape
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.runtimes.shape_profile import Extents
from fusewright.optimizer.runtimes.tap import Tap

# The provider reads a profile's numbers into this type.
_LIMITS = np.iinfo(np.int32)
_INT64 = ir.DataType.INT64


def inner_extents(model: ir.Model, scratch: Path) -> Callable[[Feed], list[Extents]]:
    """The function gives several where a loop has several rounds. Raises RuntimeRefusalError.

    Each short integer tensor counts by its values. The provider ignores what it does not need.
    """
    copy = with_declared_shapes(model)
    editor, tensors = Editor(copy), {}
    for (own, _), (graph, holders) in [
        *zip(graphs_within(model.graph), graphs_within(copy.graph), strict=True)
    ]:
        emit = editor.at_end_of(graph, "extent")
        for original, value in zip(_values(own), _values(graph), strict=True):
            if value.name and isinstance(value.type, ir.TensorType) and can_carry_out(holders):
                if could_be_a_shape(value):
                    sizes = emit("Reshape", emit("Cast", value, to=_INT64), emit.ints(-1))
                else:
                    sizes = emit("Shape", value)
                sizes.type = ir.TensorType(_INT64)
                tensors[name_of(sizes)] = name_of(original)
    tap = Tap(copy, tensors, scratch, optimize=False)

    def extents(feed: Feed) -> list[Extents]:
        return [
            {tensors[name]: tuple(row)}
            for name, rows in tap(feed).items()
            if rows.size  # Or it is a scalar, or lies in a branch that was not taken.
            for row in np.atleast_2d(rows).clip(_LIMITS.min, _LIMITS.max).tolist()
        ]

    return extents


def _values(graph: ir.Graph) -> list[ir.Value]:
    fed = (value for value in graph.inputs if not value.is_initializer())
    return [*fed, *(value for node in graph for value in node.outputs)]
