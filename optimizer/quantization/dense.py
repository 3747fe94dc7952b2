"""Writes a Gemm or MatMul in each of its integer forms. All of them leave the output in float.

static      Q -> DQ -> MatMul(DQ(weights))
dynamic     DynamicQuantizeLinear -> MatMulInteger -> Cast -> Mul, which ONNX Runtime fuses
per token   dynamic, on rows divided by their own peak, with the result multiplied back
int4        MatMul(DQ(weights in blocks)), which ONNX Runtime fuses
blockwise   the runtime's own MatMulNBits, with 8 or 4 bits, which needs no newer opset

A pointwise Conv can be dynamic too. The runtime is slow at that, so only native models use it.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor, take_over
from fusewright.optimizer.graph.layers import Convolution, Dense, Floats, Layer
from fusewright.optimizer.graph.query import RUNTIME_DOMAIN, is_op
from fusewright.optimizer.quantization.plan import Form, TensorPlan
from fusewright.optimizer.quantization.qdq import dequantized_constant, quantize_pair, with_bias
from fusewright.optimizer.quantization.rules import Rules
from fusewright.optimizer.quantization.weights import InputMap, LayerWeights

# MatMulNBits then quantizes each block of its input to int8. With 8-bit weights, any other level
# restores the whole matrix on every call.
INT8_ACCURACY = 4


class DenseWriter:
    """Layers that read one tensor in one way, such as Q, K and V, share its preparation."""

    def __init__(self, editor: Editor, rules: Rules) -> None:
        self._editor = editor
        self._rules = rules
        # A body cannot read what another has prepared, so each key holds the graph.
        self._prepared: dict[Hashable, list[ir.Value]] = {}

    def write_static(self, layer: Dense, weights: LayerWeights, input_plan: TensorPlan) -> None:
        """`input_plan` is for the input after any balancing."""
        editor, node, rows = self._editor, layer.node, layer.input
        if weights.input_map:
            rows = self._balanced(layer, rows, weights.input_map)
        key = ("static", rows, node.graph)
        if key not in self._prepared:
            pair = quantize_pair(editor, rows, input_plan, self._rules, f"{layer.name}/input")
            node.prepend(pair)
            self._prepared[key] = list(pair[-1].outputs)
        node.replace_input_with(0, self._prepared[key][0])
        # With a float bias, ONNX Runtime would make a float Gemm of MatMul and Add.
        weights, write_bias = with_bias(editor, layer, weights, input_plan.scale, self._rules)
        matrix = dequantized_constant(
            editor, node, weights.levels[0], weights.scales, 1, f"{layer.name}/weight"
        )
        self._replace_weights(layer, matrix, write_bias(), bool(weights.bias.any()))

    def write_int4(self, layer: Dense, weights: LayerWeights, is_compact: bool) -> None:
        editor, levels = self._editor, weights.levels[0].astype(ir.DataType.INT4.numpy())
        by_block = weights.scales.reshape(-1, layer.channels)
        is_blocked = len(by_block) > 1 or not self._rules.int4_by_channel
        scales, axis = (by_block, 0) if is_blocked else (weights.scales, 1)
        stem = layer.name
        matrix = dequantized_constant(editor, layer.node, levels, scales, axis, f"{stem}/weight")
        if is_compact and len(by_block) > 1 and (dequantizer := matrix.producer()):
            # They are exact in bfloat16, and the runtime widens them as it loads the model.
            emit = editor.ahead_of(dequantizer, stem)
            halved = emit.constant(scales.astype(ir.DataType.BFLOAT16.numpy()), "weight_scale")
            dequantizer.replace_input_with(1, emit("Cast", halved, to=ir.DataType.FLOAT.value))
        bias = editor.constant(weights.bias.astype(np.float32), f"{stem}/bias")
        self._replace_weights(layer, matrix, bias, bool(weights.bias.any()))

    def write_blockwise(self, layer: Dense, weights: LayerWeights) -> None:
        emit = self._editor.ahead_of(layer.node, layer.name)
        channels, blocks, block_bytes = weights.levels.shape
        block = layer.depth // blocks
        result = emit(
            "MatMulNBits",
            layer.input,
            emit.constant(weights.levels, "weight"),
            emit.constant(weights.scales, "weight_scale"),
            domain=RUNTIME_DOMAIN,
            K=layer.depth,
            N=channels,
            bits=8 * block_bytes // block,
            block_size=block,
            accuracy_level=INT8_ACCURACY,
        )
        if weights.bias.any():
            result = emit("Add", result, emit.constant(weights.bias, "bias"))
        take_over(layer.output, result)

    def _replace_weights(
        self, layer: Dense, matrix: ir.Value, bias: ir.Value, needs_bias: bool
    ) -> None:
        node = layer.node
        node.replace_input_with(1, matrix)
        if is_op(node, "Gemm"):
            node.attributes.clear()
            node.resize_inputs(3)
            node.replace_input_with(2, bias)
        elif needs_bias or layer.epilogue:
            add = self._editor.node("Add", [node.outputs[0], bias], f"{layer.name}/add")
            node.append(add)
            take_over(layer.output, add.outputs[0], add)

    def write_dynamic(self, layer: Layer, weights: LayerWeights, form: Form) -> None:
        editor, rows, row_peaks = self._editor, layer.input, None
        if weights.input_map:
            rows = self._balanced(layer, rows, weights.input_map)
        if form == Form.PER_TOKEN:
            rows, row_peaks = self._normalized(layer, rows)
        levels, scale, zero_point = self._quantized(layer, rows)
        scales = self._by_channel(layer, weights.scales, "weight_scale")
        if isinstance(layer, Convolution):
            # Unsigned, which is the only type that every release of the runtime takes here.
            shifted = layer.from_matrix(weights.levels).astype(np.int16) + 128
            matrix = editor.constant(shifted.astype(np.uint8), f"{layer.name}/weight")
            middle = editor.constant(np.uint8(128), f"{layer.name}/weight_zero_point")
            sums = self._emit(layer, "ConvInteger", levels, matrix, zero_point, middle)
        else:
            matrix = editor.constant(weights.levels[0], f"{layer.name}/weight")
            sums = self._emit(layer, "MatMulInteger", levels, matrix, zero_point)
        result = self._emit(layer, "Cast", sums, to=ir.DataType.FLOAT.value)
        result = self._emit(layer, "Mul", result, self._emit(layer, "Mul", scale, scales))
        if row_peaks is not None:
            result = self._emit(layer, "Mul", result, row_peaks)
        if weights.bias.any():
            bias = self._by_channel(layer, weights.bias, "bias")
            result = self._emit(layer, "Add", result, bias)
        take_over(layer.output if isinstance(layer, Dense) else layer.node.outputs[0], result)

    def _by_channel(self, layer: Layer, values: Floats, role: str) -> ir.Value:
        shaped = values[:, None, None] if isinstance(layer, Convolution) else values
        return self._editor.constant(shaped, f"{layer.name}/{role}")

    def _balanced(self, layer: Layer, rows: ir.Value, input_map: InputMap) -> ir.Value:
        key = (input_map.scale.tobytes(), input_map.shift.tobytes(), rows, layer.node.graph)
        if key not in self._prepared:
            shift = self._by_channel(layer, input_map.shift, "input_shift")
            factor = self._by_channel(layer, np.reciprocal(input_map.scale), "input_factor")
            centred = self._emit(layer, "Sub", rows, shift)
            self._prepared[key] = [self._emit(layer, "Mul", centred, factor)]
        return self._prepared[key][0]

    def _normalized(self, layer: Layer, rows: ir.Value) -> list[ir.Value]:
        """The rows, each with a peak of 1, and their peaks."""
        if (key := ("normalized", rows, layer.node.graph)) not in self._prepared:
            magnitudes = self._emit(layer, "Abs", rows)
            axes, attributes = self._editor.reduced_axes([-1], f"{layer.name}/axes")
            peaks = self._emit(layer, "ReduceMax", magnitudes, *axes, **attributes)
            floor = self._editor.constant(np.float32(1e-20), f"{layer.name}/smallest_peak")
            peaks = self._emit(layer, "Max", peaks, floor)
            self._prepared[key] = [self._emit(layer, "Div", rows, peaks), peaks]
        return self._prepared[key]

    def _quantized(self, layer: Layer, rows: ir.Value) -> list[ir.Value]:
        if (key := ("dynamic", rows, layer.node.graph)) not in self._prepared:
            stem = f"{layer.name}/quantize"
            node = self._editor.node("DynamicQuantizeLinear", [rows], stem, outputs=3)
            layer.node.prepend(node)
            self._prepared[key] = list(node.outputs)
        return self._prepared[key]

    def _emit(self, layer: Layer, op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        return self._editor.ahead_of(layer.node, layer.name)(op_type, *inputs, **attributes)
