"""Follows sizes through the small integer tensors that models compute from Shape."""

from collections import Counter
from math import prod
from typing import TYPE_CHECKING, cast

import onnx_ir as ir

from fusewright.optimizer.graph.query import attribute, input_at, is_op

if TYPE_CHECKING:
    from fusewright.optimizer.graph.shapes import Shapes

# A size, or the symbol of one that is only known at run time.
Dim = int | str
Dims = tuple[Dim, ...]

_MAX_ENTRIES = 32


def static(dims: Dims | None) -> tuple[int, ...] | None:
    """The sizes, if all of them are known."""
    if dims is None or not all(isinstance(dim, int) for dim in dims):
        return None
    return cast(tuple[int, ...], dims)


def trace_entries(node: ir.Node, shapes: "Shapes") -> Dims | None:
    """The elements of the node's output, where it only moves sizes around."""
    if is_op(node, "Shape"):
        dims = shapes.dims(node.inputs[0])
        return None if dims is None else dims[attribute(node, "start") : attribute(node, "end")]
    if is_op(node, "Size"):
        sizes = static(shapes.dims(node.inputs[0]))
        return None if sizes is None else (prod(sizes),)
    output = node.outputs[0]
    if output.dtype not in (ir.DataType.INT64, ir.DataType.INT32):
        return None
    data = shapes.entries(input_at(node, 0))
    if data is None or shapes.rank(output) not in (0, 1):
        return None
    if is_op(node, "Identity", "Squeeze", "Unsqueeze", "Reshape", "Cast"):
        return data if all(isinstance(d, str) or abs(d) < 2**31 for d in data) else None
    if is_op(node, "Concat"):
        return _joined([shapes.entries(value) for value in node.inputs])
    if is_op(node, "Gather"):
        indices = static(shapes.entries(node.inputs[1]))
        if indices is not None and all(-len(data) <= index < len(data) for index in indices):
            return tuple(data[index] for index in indices)
    if is_op(node, "Slice"):
        start, end, step = (static(shapes.entries(input_at(node, index))) for index in (1, 2, 4))
        if start and end and (input_at(node, 4) is None or step == (1,)):
            return data[start[0] : end[0]]
    return None


def _joined(parts: list[Dims | None]) -> Dims | None:
    if None in parts:
        return None
    entries = tuple(entry for part in parts for entry in part or ())
    return entries if len(entries) <= _MAX_ENTRIES else None


def reshaped(source: Dims | None, target: Dims, allowzero: int) -> tuple[Dim | None, ...]:
    """The shape that Reshape gives, with None where it is unknown."""
    dims: list[Dim | None] = list(target)
    for axis, dim in enumerate(target):
        if dim == 0 and not allowzero:
            dims[axis] = source[axis] if source is not None and axis < len(source) else None
    if -1 in dims:
        axis = dims.index(-1)
        others = tuple(dim for dim in dims if dim is not None and dim != -1)
        complete = source is not None and len(others) == len(dims) - 1
        dims[axis] = _quotient(source or (), others) if complete else None
    return tuple(dims)


def _quotient(dividend: Dims, divisor: Dims) -> Dim | None:
    above, below = (prod(d for d in dims if isinstance(d, int)) for dims in (dividend, divisor))
    symbols = Counter(dim for dim in dividend if isinstance(dim, str))
    symbols.subtract(dim for dim in divisor if isinstance(dim, str))
    if below <= 0 or above % below or -symbols:
        return None
    left = list(symbols.elements())
    if not left:
        return above // below
    return left[0] if len(left) == 1 and above == below else None
