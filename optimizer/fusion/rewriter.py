"""The edits that rules are made of. Each keeps the graph sorted, typed and free of dead nodes."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from fusewright.optimizer.graph.declined import DeclinedError
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import (
    graph_of,
    is_unused,
    name_of,
    producer_of,
    standard_opset,
    subgraphs_of,
)
from fusewright.optimizer.graph.shapes import Shapes
from fusewright.optimizer.graph.unused import remove_unused_constants

# A replaced weight is let go at once. Smaller constants may have thousands of readers to count,
# so they wait for `drop_unused_constants`.
_MAX_WAITING_SIZE = 1024


class OldOpsetError(DeclinedError):
    """The rule would fire if the model's opset were raised."""


class Rewriter:
    def __init__(self, model: ir.Model, scratch: Path) -> None:
        self.model = model
        self.scratch = scratch
        self.opset = standard_opset(model) or 0
        self.shapes = Shapes(model)
        self.editor = Editor(model)
        self.seen: dict[Hashable, ir.Node] = {}
        """For rules that look for an earlier node like this one. Emptied before each sweep."""

    def require_opset(self, opset: int) -> None:
        if self.opset < opset:
            raise OldOpsetError(f"it needs opset {opset}, and the model stays at {self.opset}")

    def constant(self, reader: ir.Node, data: ArrayLike | ir.TensorProtocol, stem: str) -> ir.Value:
        """A new initializer, in the graph of the node that will read it."""
        name = self.editor.fresh_name(stem)
        is_array = isinstance(data, np.ndarray | np.generic)
        tensor = ir.tensor(np.asarray(data, order="C") if is_array else data)
        value = ir.val(name, tensor.dtype, ir.Shape(tensor.shape.numpy()), const_value=tensor)
        graph_of(reader).register_initializer(value)
        return value

    def insert(
        self,
        before: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
    ) -> ir.Node:
        """An op of another domain goes by that, a dot and its type."""
        domain, _, op_type = op_type.rpartition(".")
        if domain:
            self.model.opset_imports.setdefault(domain, 1)
        stem = f"{before.name}_{op_type}"
        node = self.editor.node(op_type, inputs, stem, attributes, outputs=outputs, domain=domain)
        before.prepend(node)
        self.shapes.infer(node)
        return node

    def emit(
        self, before: ir.Node, op_type: str, *inputs: ir.Value | None, **attributes: Any
    ) -> ir.Value:
        """`insert`, for an op with one output."""
        return self.insert(before, op_type, inputs, attributes).outputs[0]

    def substitute(
        self, node: ir.Node, op_type: str, *inputs: ir.Value | None, **attributes: Any
    ) -> ir.Node:
        """Put another op in the node's place, under the node's name."""
        substitute = self.insert(node, op_type, inputs, attributes)
        substitute.name = node.name
        self.supersede(node.outputs[0], substitute.outputs[0])
        return substitute

    def set_input(self, node: ir.Node, index: int, value: ir.Value | None) -> None:
        if index >= len(node.inputs):
            node.resize_inputs(index + 1)
        previous = node.inputs[index]
        node.replace_input_with(index, value)
        self._release([previous])

    def can_bypass(self, old: ir.Value, new: ir.Value) -> bool:
        """Whether `replace` can do without an Identity, which an output may need for its name."""
        return not old.is_graph_output() or (
            new.producer() is not None and new.graph is old.graph and not new.is_graph_output()
        )

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Make every reader of `old` read `new`, and remove what only `old` needed."""
        if not self.can_bypass(old, new):
            for reader, index in old.uses():
                reader.replace_input_with(index, new)
            new = self.emit(producer_of(old), "Identity", new)
        if old.is_graph_output():
            new.name, old.name = old.name, new.name
            new.type, new.shape, new.doc_string = old.type or new.type, old.shape, old.doc_string
            new.metadata_props.update(old.metadata_props)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        self._release([old])

    def supersede(self, old: ir.Value, new: ir.Value) -> None:
        """`replace`, with `new` taking over the name too: a user's name keeps its meaning."""
        if not old.is_graph_output():
            new.name, old.name = old.name, new.name
        self.replace(old, new)

    def drop_unused_constants(self) -> None:
        remove_unused_constants(self.model)

    def _release(self, values: list[ir.Value | None]) -> None:
        while values:
            value = values.pop()
            if value is None or value.graph is None or value.is_graph_input():
                continue
            producer, tensor = value.producer(), value.const_value
            if producer is not None:
                if all(map(is_unused, producer.outputs)):
                    values += detach(producer)
            elif tensor is not None and tensor.size > _MAX_WAITING_SIZE and is_unused(value):
                del value.graph.initializers[name_of(value)]
                value.const_value = None


def detach(node: ir.Node) -> list[ir.Value | None]:
    """Take the node out of its graph, and return the outer values that it and its bodies read."""
    inner = [member for graph in subgraphs_of(node) for member in graph.all_nodes()]
    inner_graphs = {member.graph for member in inner}
    read: list[ir.Value | None] = []
    for member in (node, *inner):
        read += [v for v in member.inputs if v is not None and v.graph not in inner_graphs]
        member.resize_inputs(0)
    graph_of(node).remove(node)
    return read
