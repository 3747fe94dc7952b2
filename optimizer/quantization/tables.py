"""Writes an embedding table in 8 or 4 bits, so that only the rows that are looked up are restored.

A DequantizeLinear ahead of the Gather would restore the whole table on every run, and Gather takes
no 4-bit type. So two levels share a byte, and a few float ops part them again:

    high = floor(byte / 16)    low = byte - 16 * high    row = ([high, low] - 8) * scale
"""

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from fusewright.optimizer.graph.editor import Editor, take_over
from fusewright.optimizer.graph.layers import EmbeddingTable
from fusewright.optimizer.quantization.plan import Form
from fusewright.optimizer.quantization.weights import LayerWeights

_FLOAT = ir.DataType.FLOAT.value


class TableWriter:
    """Lookups in one table share its stored bytes."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._stored: dict[tuple[ir.Value, Form], list[ir.Value]] = {}

    def write(self, table: EmbeddingTable, weights: LayerWeights, form: Form) -> None:
        def emit(op_type: str, *inputs: ir.Value, **attributes: object) -> ir.Value:
            stem = f"{table.name}/{op_type.lower()}"
            return self._editor.insert_before(table.node, op_type, inputs, stem, attributes)

        def constant(array: ArrayLike) -> ir.Value:
            return self._editor.constant(array, f"{table.name}/constant")

        indices = table.input
        levels, scales = (emit("Gather", v, indices) for v in self._store(table, weights, form))
        rows = emit("Cast", levels, to=_FLOAT)
        if form == Form.INT4:
            high = emit("Floor", emit("Mul", rows, constant(np.float32(1 / 16))))
            low = emit("Sub", rows, emit("Mul", high, constant(np.float32(16))))
            rows = emit("Sub", emit("Concat", high, low, axis=-1), constant(np.float32(8)))
        rows = emit("Mul", rows, scales)
        if form == Form.INT4:
            depth = constant(np.array([table.depth], np.int64))
            shape = emit("Concat", emit("Shape", indices), depth, axis=0)
            rows = emit("Reshape", rows, shape, allowzero=1)
        take_over(table.output, rows)

    def _store(self, table: EmbeddingTable, weights: LayerWeights, form: Form) -> list[ir.Value]:
        key = (table.weights_value, form)
        if key not in self._stored:
            levels, scales = weights.levels[0].T, weights.scales.reshape(-1, table.channels).T
            stored = [levels, scales]
            if form == Form.INT4:
                halves = (levels + 8).astype(np.uint8).reshape(*scales.shape, 2, -1)
                stored = [halves[:, :, 0] << 4 | halves[:, :, 1], scales[:, :, None]]
            self._stored[key] = [
                self._editor.constant(array, f"{table.name}/{role}")
                for array, role in zip(stored, ("weight", "weight_scale"), strict=True)
            ]
        return self._stored[key]
