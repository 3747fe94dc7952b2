"""Writes an embedding table in 8 or 4 bits, so that only the rows that are looked up are restored.

A DequantizeLinear ahead of the Gather would restore the whole table on every run, and Gather takes
no 4-bit type. So two levels share a byte, and a few float ops part them again:

    high = floor(byte / 16)    low = byte - 16 * high    row = ([high, low] - 8) * scale

A table that is tied to a MatMul gets that layer's weights, and reads them in whichever form they
have, so that both can be stored once.
"""

from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.editor import Editor, Emitter, take_over
from fusewright.optimizer.graph.layers import EmbeddingTable
from fusewright.optimizer.quantization.plan import MIDDLE, Form
from fusewright.optimizer.quantization.weights import LayerWeights


def write_table(editor: Editor, table: EmbeddingTable, weights: LayerWeights, form: Form) -> None:
    emit = editor.ahead_of(table.node, table.name)

    def look_up(array: NDArray[Any], role: str) -> ir.Value:
        return emit("Gather", emit.constant(array, role), table.input)

    if weights.is_packed:
        levels = look_up(weights.levels, "weight")
        by_row = emit(
            "Reshape", emit.constant(weights.scales, "weight_scale"), emit.ints(table.channels, -1)
        )
        scales = emit("Gather", by_row, table.input)
    elif form == Form.INT4:
        by_block = weights.scales.reshape(-1, table.channels).T
        halves = (weights.levels[0].T + 8).astype(np.uint8).reshape(*by_block.shape, 2, -1)
        levels = look_up(halves[:, :, 0] << 4 | halves[:, :, 1], "weight")
        scales = look_up(by_block, "weight_scale")
    elif weights.scales.size == 1 and not weights.input_map:
        levels = look_up(weights.levels[0].T, "weight")
        rows = emit("Cast", levels, to=ir.DataType.FLOAT.value)
        rows = emit("Mul", rows, emit.constant(weights.scales.reshape(()), "weight_scale"))
        take_over(table.output, rows)
        return
    else:
        levels = look_up(weights.levels[0].T, "weight")
        scales = look_up(weights.scales, "weight_scale")

    rows = emit("Cast", levels, to=ir.DataType.FLOAT.value)
    if weights.is_packed:
        rows = emit("Sub", rows, emit.constant(np.float32(MIDDLE)))
    elif form == Form.INT4:
        rows = _parted(emit, rows)
    rows = emit("Mul", rows, emit("Unsqueeze", scales, emit.ints(-1)))
    if weights.is_packed or form == Form.INT4:
        shape = emit("Concat", emit("Shape", table.input), emit.ints(table.depth), axis=0)
        # Without `allowzero`, which older opsets lack, a 0 copies the same axis of the rows.
        rows = emit("Reshape", rows, shape)
    if weights.input_map:
        rows = emit("Div", rows, emit.constant(weights.input_map.scale, "balance"))
    take_over(table.output, rows)


def _parted(emit: Emitter, pairs: ir.Value) -> ir.Value:
    high = emit("Floor", emit("Mul", pairs, emit.constant(np.float32(1 / 16))))
    low = emit("Sub", pairs, emit("Mul", high, emit.constant(np.float32(16))))
    return emit("Sub", emit("Concat", high, low, axis=-1), emit.constant(np.float32(8)))
