"""Writes a shape for each tensor, in bodies too, with a size or a name on every axis.

A runtime that cuts a graph into pieces needs that of whatever crosses a cut. Axes share a name only
where they are known to be equally long, since runtimes rely on that.

Where inference cannot tell a rank, the upload's own declaration gives it. Its sizes do not count:
they may be those of the one input that was traced, and a runtime would fold them into constants.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import onnx_ir as ir

from fusewright.optimizer.graph.names import name_uniquely
from fusewright.optimizer.graph.query import attribute, has_body, is_op, name_of, subgraphs_of
from fusewright.optimizer.graph.shape_values import Dim
from fusewright.optimizer.graph.shapes import Shapes

Sizes = Sequence[Dim | None]
Declarations = Mapping[str, tuple[ir.TensorType, int]]
"""Each tensor's type and rank."""


def is_fixed(shape: ir.Shape | None) -> bool:
    return shape is not None and all(isinstance(size, int) and size >= 0 for size in shape)


def declarations_in(model: ir.Model) -> Declarations:
    """Of a model whose names are unique."""
    return {
        name_of(value): (value.type, len(value.shape))
        for value in _tensors(model)
        if value.shape is not None and isinstance(value.type, ir.TensorType)
    }


def with_declared_shapes(model: ir.Model, declared: Declarations | None = None) -> ir.Model:
    """A copy. Inputs and outputs keep what they declare, which by default all others consult."""
    model = model.clone()
    name_uniquely(model)
    constants = [node.outputs[0] for node in model.graph.all_nodes() if is_op(node, "Constant")]
    for value in constants:  # Inference reads only initializers.
        value.const_value = ir.convenience.get_const_tensor(value)
    shapes = Shapes(model)
    _Inference(shapes, declarations_in(model) if declared is None else declared).walk(model.graph)
    _write(model, shapes)
    for value in constants:
        value.const_value = None
    return model


class _Inference:
    def __init__(self, shapes: Shapes, declared: Declarations) -> None:
        self._shapes, self._declared = shapes, declared

    def walk(self, graph: ir.Graph) -> None:
        for node in graph:
            if is_op(node, "If"):
                self._branches(node)
            elif is_op(node, "Loop", "Scan"):
                self._rounds(node)
            elif not has_body(node):
                self._shapes.infer(node)
                self._refine(node)
            for value in node.outputs:
                self._complete(value)

    def _refine(self, node: ir.Node) -> None:
        """Adds what ONNX's inference leaves open, although at least the rank is certain."""
        shapes, result = self._shapes, node.outputs[0]
        if is_op(node, "ConstantOfShape") and (sizes := shapes.entries(node.inputs[0])):
            shapes.assume(result, sizes)
        elif shapes.dims(result) is not None:
            return
        elif is_op(node, "GreaterOrEqual", "LessOrEqual"):  # Before opset 16.
            one, other = map(shapes.rank, node.inputs)
            if one is not None and other is not None:
                result.type = ir.TensorType(ir.DataType.BOOL)
                shapes.assume(result, [None] * max(one, other))
        elif is_op(node, "Reshape", "Expand", "ConstantOfShape"):
            least = shapes.rank(node.inputs[0]) if is_op(node, "Expand") else 0
            match shapes.dims(node.inputs[-1]):
                case (int(length),) if least is not None:
                    shapes.assume(result, [None] * max(length, least))

    def _complete(self, value: ir.Value) -> None:
        if value.name in self._declared and self._shapes.dims(value) is None:
            kind, rank = self._declared[name_of(value)]
            value.type = value.type or kind
            self._shapes.assume(value, [None] * rank)

    def _give(self, value: ir.Value, like: ir.Value | None, sizes: Sizes | None) -> None:
        value.type = value.type or (like.type if like else None)
        self._shapes.assume(value, sizes)

    def _branches(self, node: ir.Node) -> None:
        first, second = branches = [*subgraphs_of(node)]
        for branch in branches:
            self.walk(branch)
        for value, one, other in zip(node.outputs, first.outputs, second.outputs, strict=False):
            self._give(value, one, _common(self._shapes.dims(one), self._shapes.dims(other)))

    def _rounds(self, node: ir.Node) -> None:
        """A carried tensor is taken to keep its shape, until a round shows that it does not."""
        body, dims, is_loop = attribute(node, "body"), self._shapes.dims, is_op(node, "Loop")
        skipped, scanned = 2 * is_loop, attribute(node, "num_scan_inputs", 0)
        ends = slice(skipped, len(body.inputs) - scanned)
        starts, carried, results = node.inputs[ends], body.inputs[ends], body.outputs[is_loop:]
        for value in body.inputs[:skipped]:
            self._shapes.assume(value, [1] * len(value.shape or ()))
        axes = attribute(node, "scan_input_axes", [0] * scanned)
        slices = zip(body.inputs[ends.stop :], node.inputs[ends.stop :], axes, strict=False)
        for value, whole, axis in slices:
            sizes = [*(dims(whole) or ())]
            kept = [size for at, size in enumerate(sizes) if at != axis % len(sizes)]
            self._give(value, whole, kept if sizes else None)
            self._complete(value)
        guesses: list[Sizes | None] = [*map(dims, starts)]
        while True:
            for value, start, guess in zip(carried, starts, guesses, strict=False):
                self._give(value, start, guess)
                self._complete(value)
            self.walk(body)
            held = [_common(x, dims(y)) for x, y in zip(guesses, results, strict=False)]
            if held == guesses:
                break
            guesses = held
        for value, start, guess in zip(node.outputs, starts, guesses, strict=False):
            self._give(value, start, guess)
        stacked = [*zip(node.outputs, results, strict=False)][len(carried) :]
        axes = attribute(node, "scan_output_axes", [0] * len(stacked))
        for (value, result), axis in zip(stacked, axes, strict=False):
            if (each := dims(result)) is not None:
                at = axis % (len(each) + 1)
                self._give(value, result, [*each[:at], None, *each[at:]])


def _common(one: Sizes | None, other: Sizes | None) -> Sizes | None:
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))


def _write(model: ir.Model, shapes: Shapes) -> None:
    ends = [value for graph in model.graphs() for value in (*graph.inputs, *graph.outputs)]
    taken = {_name_of(size) for value in ends for size in value.shape or ()}
    fresh = (name for number in count() if (name := f"d{number}") not in taken)
    names: dict[Dim | None, str] = {}
    for value in model.graph.inputs:
        for size, symbol in zip(value.shape or (), shapes.dims(value) or (), strict=False):
            # Two axes of one name may yet differ, so only the first passes it on.
            if (given := _name_of(size)) and given not in names.values():
                names[symbol] = given

    def public(size: Dim | None) -> int | str:
        if size is None:
            return next(fresh)
        if isinstance(size, int):
            return size
        return names.get(size) or names.setdefault(size, next(fresh))

    for value in _tensors(model):
        if not isinstance(value.type, ir.TensorType):
            continue
        found = shapes.dims(value)
        if value.shape is None or not (value.is_graph_input() or value.is_graph_output()):
            value.shape = None if found is None else ir.Shape(map(public, found))
            continue
        is_input = value in model.graph.inputs and found is not None
        symbols = found if found and is_input else [None] * len(value.shape)
        value.shape = ir.Shape(
            size if _name_of(size) or (isinstance(size, int) and size >= 0) else public(symbol)
            for size, symbol in zip(value.shape, symbols, strict=True)
        )


def _name_of(size: int | ir.SymbolicDim) -> str | None:
    return None if isinstance(size, int) else size.value


def _tensors(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from (value for value in graph.inputs if not value.is_initializer())
        yield from (value for node in graph for value in node.outputs if value.name)
