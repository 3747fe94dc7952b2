"""How many rounds a model's Loops may take, as far as the graph tells.

Loop is the only op whose work the sizes of its inputs do not bound.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import InlinePass

from fusewright.optimizer.graph.mapped import array_of
from fusewright.optimizer.graph.query import (
    every_node,
    input_at,
    is_op,
    made_by,
    name_of,
    subgraphs_of,
)

_Feed = Mapping[str, NDArray[Any]]
_Bound = Callable[[_Feed], float]

_CONVERSIONS = ("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_NO_LARGER_THAN_FIRST_INPUT = (*_CONVERSIONS, "Gather", "ReduceMax", "ReduceMin", "Slice")
_ARITHMETIC: dict[str, Callable[[list[float]], float]] = {
    "Add": sum,
    "Sub": sum,
    "Concat": max,
    "Max": max,
    "Min": min,
    "Mul": math.prod,
}
_DEEPEST_TRACE = 10
# No runtime does ten million rounds a second, so these outlast any job.
_ROUNDS_WITHOUT_END = 1e10


@dataclass(frozen=True)
class Loop:
    """It keeps no part of the model alive."""

    name: str
    output: str
    trip_counts: tuple[_Bound, ...]
    """Those of the Loops around it, and its own."""
    certain_rounds: float
    """The least that every run of the model takes."""

    def __str__(self) -> str:
        return f"Loop '{self.name}'" if self.name else f"Loop that computes '{self.output}'"

    @property
    def is_endless(self) -> bool:
        return self.certain_rounds >= _ROUNDS_WITHOUT_END

    def most_rounds(self, feed: _Feed) -> float:
        """An estimate from above, which is infinite where only its condition can end it."""
        return math.prod(max(1.0, bound(feed)) for bound in self.trip_counts)


def loops_of(model: ir.Model) -> list[Loop]:
    """At any depth, and in the functions that the model calls."""
    if not any(is_op(node, "Loop") for node in every_node(model)):
        return []
    if model.functions:
        model = model.clone()
        for function in model.functions.values():
            function.opset_imports.clear()  # The pass refuses versions that the runtime takes.
        InlinePass()(model)
    inputs = set(model.graph.inputs)
    return list(_loops_in(model.graph, inputs, (), 1.0))


def _loops_in(
    graph: ir.Graph, inputs: set[ir.Value], around: tuple[_Bound, ...], certain_runs: float
) -> Iterator[Loop]:
    for node in graph:
        for body in subgraphs_of(node):
            counts, rounds = around, 0.0
            if is_op(node, "Loop"):
                counts = (*around, _bound(input_at(node, 0), inputs, _DEEPEST_TRACE))
                least = _least_rounds(node, body)
                rounds = certain_runs * least if certain_runs and least else 0.0
                output = next((value.name for value in node.outputs if value.name), "")
                yield Loop(name_of(node), output, counts, rounds)
            yield from _loops_in(body, inputs, counts, rounds)


def _least_rounds(loop: ir.Node, body: ir.Graph) -> float:
    count, condition, goes_on = input_at(loop, 0), input_at(loop, 1), body.outputs[0]
    # The runtime cannot stop a body that computes nothing, so such a Loop is never tried.
    is_idle = all(is_op(node, "Constant") for node in body)
    if condition is not None and not _scalar(condition) and not is_idle:
        return 0.0
    rounds = math.inf if count is None else max(0.0, _scalar(count) or 0.0)
    never_stops = _unconverted(goes_on) is body.inputs[1] or _scalar(goes_on)
    return rounds if never_stops else min(rounds, 1.0)


def _scalar(value: ir.Value) -> float | None:
    array = _stored(_unconverted(value))
    if array is None or array.size != 1 or array.dtype.kind not in "biu":
        return None
    return float(array.item())


def _stored(value: ir.Value) -> NDArray[Any] | None:
    """An input's default counts too, since a job never feeds such an input."""
    tensor = ir.convenience.get_const_tensor(value)
    return None if tensor is None else array_of(tensor)


def _unconverted(value: ir.Value) -> ir.Value:
    """Of casts, only those that exporters put on counts and conditions, which lose nothing."""
    while (node := made_by(value, *_CONVERSIONS)) and (source := input_at(node, 0)) is not None:
        to = node.attributes.get_int("to", ir.DataType.INT64)
        if to != ir.DataType.INT64 and to != source.dtype:
            break
        value = source
    return value


def _bound(value: ir.Value | None, inputs: set[ir.Value], depth: int) -> _Bound:
    if value is None or not depth:
        return _unbounded
    if (constant := _stored(value)) is not None:
        magnitude = _magnitude(constant)
        return lambda _: magnitude
    if value in inputs:
        name = name_of(value)
        return lambda feed: _magnitude(feed[name]) if name in feed else math.inf
    if made_by(value, "Shape", "Size", "SequenceLength"):
        return _longest_axis
    if node := made_by(value, *_NO_LARGER_THAN_FIRST_INPUT, "Div"):
        return _bound(node.inputs[0], inputs, depth - 1)
    if (node := made_by(value, *_ARITHMETIC)) and len(node.inputs) <= 2:
        combine = _ARITHMETIC[node.op_type]
        operands = [_bound(each, inputs, depth - 1) for each in node.inputs]
        return lambda feed: combine([operand(feed) for operand in operands])
    return _unbounded


def _unbounded(_feed: _Feed) -> float:
    return math.inf


def _longest_axis(feed: _Feed) -> float:
    """It stands for the size of any tensor."""
    return max((size for array in feed.values() for size in array.shape), default=1)


def _magnitude(array: NDArray[Any]) -> float:
    if array.dtype.kind not in "biuf":
        return math.inf
    return float(np.abs(array.astype(np.float64)).max(initial=0))
