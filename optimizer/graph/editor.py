"""Adds nodes and constants to a model, under names that are really unused."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from fusewright.optimizer.graph.query import REDUCE_AXES_AS_INPUT_SINCE, producer_of, standard_opset


class Editor:
    """Keep one for a whole pass: it reads every name in the model when it is made."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self._taken: set[str | None] = set()
        self._suffixes: Counter[str] = Counter()
        for graph in model.graphs():
            self._taken.update(value.name for value in graph.inputs)
            self._taken.update(graph.initializers)
            for node in graph:
                self._taken.add(node.name)
                self._taken.update(value.name for value in node.outputs)

    def fresh_name(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._suffixes[stem] += 1
            name = f"{stem}_{self._suffixes[stem]}"
        self._taken.add(name)
        return name

    def constant(self, array: ArrayLike, stem: str) -> ir.Value:
        """A new initializer of the main graph, where every subgraph can read it too."""
        return self.initializer(ir.tensor(np.asarray(array, order="C")), stem)

    def initializer(self, tensor: ir.TensorProtocol, stem: str) -> ir.Value:
        name = tensor.name = self.fresh_name(stem)
        value = ir.val(name, tensor.dtype, ir.Shape(tensor.shape.numpy()), const_value=tensor)
        self.model.graph.register_initializer(value)
        return value

    def reduced_axes(self, axes: list[int], stem: str) -> tuple[list[ir.Value], dict[str, Any]]:
        """The further inputs and the attributes that give a reduction these axes."""
        if (standard_opset(self.model) or 0) < REDUCE_AXES_AS_INPUT_SINCE:
            return [], {"axes": axes}
        return [self.constant(np.array(axes, np.int64), stem)], {}

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        stem: str,
        attributes: Mapping[str, Any] | None = None,
        *,
        outputs: int = 1,
        domain: str = "",
    ) -> ir.Node:
        """A new node that is in no graph yet."""
        name = self.fresh_name(stem)
        results = [ir.val(self.fresh_name(f"{name}_out")) for _ in range(outputs)]
        return ir.node(op_type, inputs, attributes, domain=domain, outputs=results, name=name)

    def insert_before(
        self,
        anchor: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        stem: str,
        attributes: Mapping[str, Any] | None = None,
    ) -> ir.Value:
        """Put a standard op ahead of `anchor` and return its output."""
        node = self.node(op_type, inputs, stem, attributes)
        anchor.prepend(node)
        return node.outputs[0]

    def insert_after(
        self,
        result: ir.Value,
        op_type: str,
        others: Sequence[ir.Value],
        stem: str,
        **attributes: Any,
    ) -> ir.Value:
        """Apply a standard op to a node's result. Its output takes over the name and readers."""
        node = self.node(op_type, [result, *others], stem, attributes)
        producer_of(result).append(node)
        take_over(result, node.outputs[0], node)
        return node.outputs[0]

    def ahead_of(self, anchor: ir.Node, stem: str) -> "Emitter":
        return Emitter(self, anchor.prepend, stem)

    def at_end_of(self, graph: ir.Graph, stem: str) -> "Emitter":
        return Emitter(self, graph.append, stem)


@dataclass(frozen=True)
class Emitter:
    """Writes a series of nodes in one place. Their names start with the stem and a slash."""

    editor: Editor
    put: Callable[[ir.Node], None]
    stem: str

    def __call__(self, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(
        self, outputs: int, op_type: str, *inputs: ir.Value, domain: str = "", **attributes: Any
    ) -> Sequence[ir.Value]:
        stem = f"{self.stem}/{op_type.lower()}"
        node = self.editor.node(op_type, inputs, stem, attributes, outputs=outputs, domain=domain)
        if domain:
            self.editor.model.opset_imports.setdefault(domain, 1)
        self.put(node)
        return node.outputs

    def constant(self, array: ArrayLike, role: str = "constant") -> ir.Value:
        return self.editor.constant(array, f"{self.stem}/{role}")

    def ints(self, *values: int) -> ir.Value:
        return self.constant(np.array(values, np.int64))


def take_over(old: ir.Value, new: ir.Value, source: ir.Node | None = None) -> None:
    """Give `new` the name of `old` and its readers, except `source`, from which `new` derives.

    Keeping the name keeps graph outputs, and lets a tensor be compared with the float model's.
    """
    for use in old.uses():
        if use.node is not source:
            use.node.replace_input_with(use.idx, new)
    outputs = old.graph.outputs if isinstance(old.graph, ir.Graph) else []
    for index in [index for index, value in enumerate(outputs) if value is old]:
        outputs[index] = new
    old.name, new.name = new.name, old.name
    new.type, new.shape, new.doc_string = old.type, old.shape, old.doc_string
