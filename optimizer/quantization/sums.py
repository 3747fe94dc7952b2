"""How many dynamic axes a node sums over. An axis of unknown length counts as dynamic.

A sum weighted by a Softmax along the same axis, as in attention, is an average and does not count.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from fusewright.optimizer.graph.query import attribute, constant_of, input_at, is_op, required_input
from fusewright.optimizer.graph.shape_values import Dims
from fusewright.optimizer.graph.shapes import Shapes

# An axis of a tensor. It counts from the end wherever the rank is known.
Axis = tuple[ir.Value, int]

_ALONG_SPACE = ("GlobalAveragePool", "GlobalLpPool", "InstanceNormalization")
_KEEP_SHARES = ("Cast", "Dropout", "Expand", "Identity", "Mul", "Where")
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


class Sums:
    """It must `follow` every node, in the graph's order."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._shares: set[Axis] = set()
        self._merged: dict[str, int] = {}

    def dynamic_axes(self, node: ir.Node) -> int:
        summed = (met for met in self._summed(node) if self._shares.isdisjoint(met))
        return sum(min(self._axes_along(*axis) for axis in met) for met in summed)

    def axes_in(self, dims: Dims) -> int:
        """A flattened height and width count as two."""
        return sum(self._merged.get(dim, 1) for dim in dims if isinstance(dim, str))

    def follow(self, node: ir.Node) -> None:
        """Note the axis along which the node's result sums to 1 at most, and any that it merges."""
        if is_op(node, *_RESHAPES):
            self._follow_merge(node)
        if is_op(node, "Softmax"):
            self._shares.add(self._axis(node.outputs[0], attribute(node, "axis", -1)))
        for value, axis in [each for each in self._shares if each[0] in node.inputs]:
            if axis < 0 and (moved := self._moved(node, value, axis)) is not None:
                self._shares.add(self._axis(node.outputs[0], moved))

    def _axis(self, value: ir.Value, axis: int) -> Axis:
        return value, axis - (self._shapes.rank(value) or 0) if axis >= 0 else axis

    def _axes_along(self, value: ir.Value, axis: int) -> int:
        dims = self._shapes.dims(value)
        return 1 if dims is None else self.axes_in(dims[axis:][:1])

    def _follow_merge(self, node: ir.Node) -> None:
        before, after = (self._shapes.dims(v) or () for v in (node.inputs[0], node.outputs[0]))
        new = [dim for dim in after if isinstance(dim, str) and dim not in before]
        if len(new) == 1:
            self._merged.setdefault(new[0], max(1, 1 + self.axes_in(before) - self.axes_in(after)))

    def _summed(self, node: ir.Node) -> Iterable[Sequence[Axis]]:
        """For each index that the node sums over, the operands' axes that have it."""
        first, second = input_at(node, 0), input_at(node, 1)
        if first is None:
            return []
        if is_op(node, "Einsum"):
            return self._summed_by_equation(node)
        if second is not None and is_op(node, "MatMul", "MatMulInteger", "Gemm"):
            is_last = attribute(node, "transB", 0) or self._shapes.rank(second) == 1
            left = -2 if attribute(node, "transA", 0) else -1
            return [[(first, left), (second, -1 if is_last else -2)]]
        if second is not None and is_op(node, "Conv", "ConvTranspose"):
            return [[(second, axis)] for axis in range(2 - (self._shapes.rank(second) or 3), 0)]
        if is_op(node, "ScatterElements", "ScatterND") and attribute(node, "reduction") == "add":
            updates = required_input(node, 2)
            return [[self._axis(updates, attribute(node, "axis", 0))]]
        return [[self._axis(first, axis)] for axis in self._reduced(node, first)]

    def _reduced(self, node: ir.Node, data: ir.Value) -> Iterable[int]:
        rank = self._shapes.rank(data)
        every = range(1 if rank is None else rank)
        if is_op(node, *_ALONG_SPACE):
            return range(2, rank or 3)
        if is_op(node, "LayerNormalization"):
            start = self._axis(data, attribute(node, "axis", -1))[1]
            return range(start, 0) if start < 0 else [start]
        if is_op(node, "Softmax", "TopK"):
            return [attribute(node, "axis", -1)]
        if is_op(node, "ArgMax", "ArgMin"):
            return [attribute(node, "axis", 0)]
        if is_op(node, "DFT"):
            given = constant_of(input_at(node, 2))
            return [attribute(node, "axis", -2) if given is None else given.item()]
        if is_op(node, "CumSum") or node.op_type.startswith("Reduce"):
            given = constant_of(input_at(node, 1))
            return attribute(node, "axes", [] if given is None else given.ravel().tolist()) or every
        return []

    def _summed_by_equation(self, node: ir.Node) -> Iterable[Sequence[Axis]]:
        terms, arrow, kept = attribute(node, "equation").replace(" ", "").partition("->")
        by_letter = defaultdict(list)
        for index, term in enumerate(terms.split(",")):
            operand = required_input(node, index)
            before, _, after = term.rpartition("...")
            for axis, letter in (*enumerate(before), *enumerate(after, -len(after))):
                by_letter[letter].append(self._axis(operand, axis))
        return [met for x, met in by_letter.items() if (x not in kept if arrow else len(met) > 1)]

    def _moved(self, node: ir.Node, value: ir.Value, axis: int) -> int | None:
        """Where an axis of the operand lies in the result, if the shares along it survive."""
        if is_op(node, *_KEEP_SHARES):
            return axis
        before, after = self._shapes.dims(value), self._shapes.dims(node.outputs[0])
        if before is None or after is None:
            return None
        if is_op(node, "Transpose"):
            order = list(attribute(node, "perm", reversed(range(len(before)))))
            return order.index(axis + len(before))
        if not is_op(node, *_RESHAPES):
            return None
        behind = sum(dim != 1 for dim in before[axis:])
        places = [place for place, dim in enumerate(after) if dim != 1]
        if not 0 < behind <= len(places):
            return None
        place = places[-behind]
        is_merged = self.axes_in((after[place],)) > self.axes_in((before[axis],))
        return None if is_merged else place
