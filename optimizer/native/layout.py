"""Keeps runs of native layers channels-last.

Each native image op is first put between two Transposes. Those that meet then cancel, and one that
follows a QuantizeLinear is fused with it. What is left marks the edge of a run.
"""

from collections.abc import Collection

import onnx_ir as ir

from optimizer.graph.editor import Editor
from optimizer.graph.query import attribute, is_constant, made_by, name_of, required_input
from optimizer.native import ops
from optimizer.native.definitions import native_node
from optimizer.native.quantized import DEQUANTIZE, QUANTIZE, grid_of, quantize_after

_TO_LAST = [0, 2, 3, 1]
_TO_FIRST = [0, 3, 1, 2]


class Layout:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._entries: list[ir.Node] = []
        self._exits: dict[ir.Value, ir.Value] = {}

    def enter(self, value: ir.Value, anchor: ir.Node) -> ir.Value:
        """The value as channels-last, ahead of `anchor`."""
        entry = self._transpose(value, _TO_LAST, f"{name_of(value)}_channels_last")
        anchor.prepend(entry)
        self._entries.append(entry)
        return entry.outputs[0]

    def leave(self, native: ir.Node) -> ir.Value:
        """The node's output as channels-first, right after it."""
        exit_ = self._transpose(native.outputs[0], _TO_FIRST, f"{name_of(native)}_channels_first")
        native.append(exit_)
        self._exits[exit_.outputs[0]] = native.outputs[0]
        return exit_.outputs[0]

    def is_native(self, value: ir.Value) -> bool:
        return value in self._exits

    def carry_through_concat(self, concat: ir.Node) -> tuple[list[ir.Node], ir.Value] | None:
        """Copy DQ -> Concat -> Q as channels-last, where all that it joins comes from native ops.

        Returns the nodes that the copy replaces, and its result. The runtime runs it on uint8.
        """
        output = quantize_after(concat)
        parts = [n for value in concat.inputs if (n := made_by(value, DEQUANTIZE)) is not None]
        if output is None or len(parts) != len(concat.inputs):
            return None
        if not all(grid_of(part) and self.is_native(required_input(part, 0)) for part in parts):
            return None
        quantize, _ = output
        reals = [
            self._copy(part, self.enter(required_input(part, 0), quantize), quantize)
            for part in parts
        ]
        axis = _TO_FIRST[attribute(concat, "axis")]
        joined = self._editor.insert_before(
            quantize,
            "Concat",
            [real.outputs[0] for real in reals],
            f"{name_of(concat)}_channels_last",
            {"axis": axis},
        )
        return [concat, quantize], self.leave(self._copy(quantize, joined, quantize))

    def join_runs(self, skip: Collection[str]) -> None:
        """Bypass every Transpose that can be. The caller removes the nodes left unused."""
        channels_last = dict(self._exits)
        entries = set(self._entries)
        for entry in [node for node in self._editor.model.graph if node in entries]:
            source = required_input(entry, 0)
            if source not in channels_last:
                channels_last[source] = self._fused_with_quantize(entry, skip) or entry.outputs[0]
            if channels_last[source] is not entry.outputs[0]:
                entry.outputs[0].replace_all_uses_with(channels_last[source])

    def _copy(self, node: ir.Node, source: ir.Value, anchor: ir.Node) -> ir.Node:
        """A Q or DQ node like this one, of another tensor."""
        stem = f"{name_of(node)}_channels_last"
        copy = self._editor.node(node.op_type, [source, *node.inputs[1:]], stem)
        copy.outputs[0].type = node.outputs[0].type
        anchor.prepend(copy)
        return copy

    def _transpose(self, value: ir.Value, order: list[int], stem: str) -> ir.Node:
        node = self._editor.node("Transpose", [value], stem, {"perm": order})
        node.outputs[0].type = value.type
        return node

    def _fused_with_quantize(self, entry: ir.Node, skip: Collection[str]) -> ir.Value | None:
        quantize = made_by(entry.inputs[0], QUANTIZE)
        grid = grid_of(quantize) if quantize is not None else None
        if quantize is None or grid is None:
            return None
        real = required_input(quantize, 0)
        name = self._editor.fresh_name(f"{name_of(quantize)}_and_transpose")
        if name in skip or is_constant(real) or _ends_an_integer_op(real):
            return None
        attributes = {"scale": grid.scale, "output_zero_point": grid.zero_point}
        node = native_node(
            self._editor, ops.QUANTIZE, [real], name, attributes, "QuantizeLinear+Transpose"
        )
        entry.prepend(node)
        return node.outputs[0]


def _ends_an_integer_op(real: ir.Value) -> bool:
    """The runtime turns DQ -> op -> Q into one integer kernel, so it must keep that Q."""
    node = real.producer()
    if node is None:
        return False
    if made_by(real, "Relu", "Clip") is not None and _ends_an_integer_op(required_input(node, 0)):
        return True
    return any(made_by(value, DEQUANTIZE) is not None for value in node.inputs)
