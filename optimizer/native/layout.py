"""Keeps runs of native layers channels-last.

Each native image op is first put between two Transposes. Those that meet then cancel, and one that
follows a QuantizeLinear is fused with it. What is left marks the edge of a run.
"""

from collections.abc import Collection

import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.phases import ENDS_CHANNELS_LAST
from fusewright.optimizer.graph.qdq import DEQUANTIZE, QUANTIZE, grid_of
from fusewright.optimizer.graph.query import (
    attribute,
    constant_of,
    is_constant,
    made_by,
    name_of,
    required_input,
)
from fusewright.optimizer.graph.unit_height import ends_an_integer_op
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.definitions import native_node

_TO_LAST = [0, 2, 3, 1]
_TO_FIRST = [0, 3, 1, 2]


def channels_last_axis(axis: int) -> int:
    return _TO_FIRST[axis]


class Layout:
    def __init__(self, editor: Editor, graph: ir.Graph) -> None:
        self._editor = editor
        self._graph = graph
        self._entries: set[ir.Node] = set()
        self._exits: dict[ir.Value, ir.Value] = {}

    def adopt_exits(self) -> None:
        """Interleaved phases are channels-last already."""
        for node in self._graph:
            if node.meta.get(ENDS_CHANNELS_LAST) and list(attribute(node, "perm")) == _TO_FIRST:
                self._exits[node.outputs[0]] = required_input(node, 0)

    def enter(self, value: ir.Value, anchor: ir.Node) -> ir.Value:
        """The value as channels-last, ahead of `anchor`."""
        stem = f"{name_of(value)}_channels_last"
        if (array := constant_of(value)) is not None:
            return self._editor.constant(array.transpose(_TO_LAST), stem)
        entry = self._transpose(value, _TO_LAST, stem)
        anchor.prepend(entry)
        self._entries.add(entry)
        return entry.outputs[0]

    def leave(self, value: ir.Value, writer: ir.Node, shape: ir.Shape | None) -> ir.Value:
        """A channels-last value as channels-first, right after the node that writes it."""
        value.shape = _permuted(shape, _TO_LAST)
        exit_ = self._transpose(value, _TO_FIRST, f"{name_of(writer)}_channels_first")
        writer.append(exit_)
        self._exits[exit_.outputs[0]] = value
        return exit_.outputs[0]

    def is_native(self, value: ir.Value | None) -> bool:
        """Whether it is at hand channels-last, perhaps as the levels behind a DequantizeLinear."""
        restore = made_by(value, DEQUANTIZE)
        if restore is not None and grid_of(restore):
            return restore.inputs[0] in self._exits
        return value in self._exits

    def comes_from_kernel(self, value: ir.Value | None) -> bool:
        writer = self._exits[value].producer() if value in self._exits else None
        return writer is not None and writer.domain == ops.DOMAIN

    def is_only_entered(self, value: ir.Value) -> bool:
        """Whether native ops alone read it."""
        readers = value.consumers()
        return bool(readers) and all(reader in self._entries for reader in readers)

    def join_runs(self, skip: Collection[str]) -> None:
        """Bypass every Transpose that can be. The caller removes the nodes left unused."""
        channels_last = dict(self._exits)
        for entry in [node for node in self._graph if node in self._entries]:
            source = required_input(entry, 0)
            if source not in channels_last:
                shortcut = self._restored(entry) or self._fused_with_quantize(entry, skip)
                channels_last[source] = shortcut or entry.outputs[0]
            if channels_last[source] is not entry.outputs[0]:
                entry.outputs[0].replace_all_uses_with(channels_last[source])

    def _restored(self, entry: ir.Node) -> ir.Value | None:
        """The entry's DequantizeLinear, done on native levels."""
        restore = made_by(entry.inputs[0], DEQUANTIZE)
        if restore is None or not self.is_native(entry.inputs[0]):
            return None
        inputs = [self._exits[required_input(restore, 0)], *restore.inputs[1:]]
        stem = f"{name_of(restore)}_channels_last"
        restored = self._editor.insert_before(entry, DEQUANTIZE, inputs, stem)
        restored.type, restored.shape = ir.TensorType(ir.DataType.FLOAT), entry.outputs[0].shape
        return restored

    def _transpose(self, value: ir.Value, order: list[int], stem: str) -> ir.Node:
        node = self._editor.node("Transpose", [value], stem, {"perm": order})
        node.outputs[0].type, node.outputs[0].shape = value.type, _permuted(value.shape, order)
        return node

    def _fused_with_quantize(self, entry: ir.Node, skip: Collection[str]) -> ir.Value | None:
        quantize = made_by(entry.inputs[0], QUANTIZE)
        grid = grid_of(quantize) if quantize is not None else None
        if quantize is None or grid is None:
            return None
        real = required_input(quantize, 0)
        name = self._editor.fresh_name(f"{name_of(quantize)}_and_transpose")
        if name in skip or is_constant(real) or ends_an_integer_op(real):
            return None
        attributes = {"scale": grid.scale, "output_zero_point": grid.zero_point}
        node = native_node(
            self._editor, ops.QUANTIZE, [real], name, attributes, "QuantizeLinear+Transpose"
        )
        node.outputs[0].shape = entry.outputs[0].shape
        entry.prepend(node)
        return node.outputs[0]


def _permuted(shape: ir.Shape | None, order: list[int]) -> ir.Shape:
    """The runtime's optimizer of Transposes aborts the process on some values of unknown rank."""
    return ir.Shape(
        [shape[axis] if shape is not None and len(shape) == 4 else None for axis in order]
    )
