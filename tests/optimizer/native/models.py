"""Small Q/DQ models, and single native nodes, for the tests of this folder."""

import ctypes
import mmap
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.definitions import native_node
from fusewright.optimizer.native.library import library_path
from tests.graphs import normal, parse_model, run_model

FLOAT, UINT8 = ir.DataType.FLOAT, ir.DataType.UINT8
# `small_resnet`, as lowered by the release that told an op's bodies apart by their `overload`.
STORED_ABI_1 = Path(__file__).parent / "stored" / "resnet_abi1.onnx"


@dataclass
class Int8:
    """Random weights behind a DequantizeLinear, with a scale for each index of `axis`."""

    shape: tuple
    axis: int = 0
    peak: int = 64

    def initializers(self, name):
        rng = np.random.default_rng([*name.encode(), *self.shape])
        channels = self.shape[self.axis]
        gain = 1.5 / self.peak / np.sqrt(np.prod(self.shape) / channels)
        levels = rng.integers(-self.peak, self.peak, self.shape, endpoint=True)
        return {
            f"{name}_levels": levels.astype(np.int8),
            f"{name}_scale": gain * rng.uniform(0.5, 1.5, channels),
            f"{name}_zero": np.zeros(channels, np.int8),
        }


def qdq_model(graph, *, opset=17, levels=np.uint8, **weights):
    """`y = QDQ[scale, zero point](x)` is a Q/DQ pair. Nodes are named after their outputs."""
    initializers, header = {}, ""

    def pair(match):
        result, scale, zero_point, source = match.groups()
        initializers[f"{result}_scale"] = np.float32(scale)
        initializers[f"{result}_zero"] = levels(zero_point)
        grid = f"{result}_scale, {result}_zero"
        return (
            f"{result}_levels = QuantizeLinear({source}, {grid})\n"
            f"{result} = DequantizeLinear({result}_levels, {grid})"
        )

    for name, weight in weights.items():
        if isinstance(weight, Int8):
            initializers |= weight.initializers(name)
            parts = f"{name}_levels, {name}_scale, {name}_zero"
            header += f"\n{name} = DequantizeLinear<axis={weight.axis}>({parts})\n"
        else:
            initializers[name] = weight
    graph = re.sub(r"(\w+) = QDQ\[(.+?), (.+?)\]\((\w+)\)", pair, graph)
    model = parse_model(graph.replace("{", "{" + header, 1), opset=opset, **initializers)
    for node in model.graph.all_nodes():
        node.name = node.outputs[0].name
    return model


def small_resnet(opset=17):
    """A stem, a pool, a block with a projection shortcut, and a classifier."""
    model = qdq_model(
        """resnet (float[N,3,H,W] x) => (float[N,10] y) {
            input = QDQ[0.03, 120](x)
            stem = Conv<strides=[2,2], pads=[3,3,3,3]>(input, w0, b0)
            stem_relu = Relu(stem)
            a = QDQ[0.02, 0](stem_relu)
            pool = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(a)
            b = QDQ[0.02, 0](pool)
            branch = Conv<pads=[1,1,1,1]>(b, w1)
            c = QDQ[0.04, 128](branch)
            shortcut = Conv(b, w2)
            d = QDQ[0.05, 110](shortcut)
            sum = Add(c, d)
            sum_relu = Relu(sum)
            e = QDQ[0.03, 0](sum_relu)
            average = GlobalAveragePool(e)
            f = QDQ[0.02, 0](average)
            flat = Flatten(f)
            g = QDQ[0.02, 0](flat)
            y = Gemm<transB=1>(g, w3, b3)
        }""",
        opset=opset,
        w0=Int8((16, 3, 7, 7)),
        b0=normal(16),
        w1=Int8((24, 16, 3, 3)),
        w2=Int8((24, 16, 1, 1)),
        w3=Int8((10, 24)),
        b3=normal(10),
    )
    return model, {"x": normal(2, 3, 20, 23)}


def one_node(op_type, constants, attributes, *, source=None, operand=None):
    """A model of one native node, from `x` (and an `operand` of that type) to `y`."""
    reads_floats = op_type.startswith((ops.QUANTIZE, "Float32", "DynamicMatMul"))
    x = ir.val("x", source or (FLOAT if reads_floats else UINT8))
    operands = [ir.val("operand", operand)] if operand else []
    model = ir.Model(ir.Graph([x, *operands], [], nodes=[], opset_imports={"": 17}), ir_version=10)
    editor = Editor(model)
    inputs = [x, *(editor.constant(array, "constant") for array in constants), *operands]
    node = native_node(editor, op_type, inputs, "node", attributes, op_type)
    node.outputs[0].name = "y"
    model.graph.append(node)
    model.graph.outputs.append(node.outputs[0])
    return model


def layer(op_type, weights, steps=(), operand=UINT8, **attributes):
    """A Conv or MatMul node whose outputs spread over the whole of uint8."""
    is_conv = op_type.startswith((ops.CONV, "Float32Conv"))
    window = {"strides": [1, 1], "dilations": [1, 1], "pads": [0, 0, 0, 0], "group": 1}
    attributes = {
        "input_zero_point": 121,
        **(window | {"algorithm": ops.DIRECT} if is_conv else {"transposed": 1}),
        **({} if op_type.endswith(ops.TO_FLOAT) else {"output_zero_point": 99}),
        **ops.step_attributes(steps),
        **attributes,
    }
    channels = weights.shape[0 if is_conv or attributes["transposed"] else 1]
    depth = weights.size // channels
    scale = (1 + normal(channels, scale=0.2)) / np.float32(30 * np.sqrt(depth))
    is_dynamic = op_type.startswith("DynamicMatMul")
    balance = [normal(depth, seed=2), 1 + normal(depth, seed=3, scale=0.2)] if is_dynamic else []
    constants = [weights, *balance, scale, normal(channels, seed=1, scale=20)]
    has_operand = any(step.kind in ops.OPERAND_STEPS for step in steps)
    return one_node(op_type, constants, attributes, operand=operand if has_operand else None)


def random_levels(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def random_weights(*shape, spread=25):
    return np.clip(normal(*shape, scale=spread).round(), -128, 127).astype(np.int8)


def run_kernels(model, feed, folder):
    """Without the definitions, so that nothing can fall back on them."""
    bare = model.clone()
    bare.functions.clear()
    return run_model(bare, feed, folder, ops_library=library_path())


def at_guard_page(array):
    """A copy that ends where readable memory does, so that reading past it crashes."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def assert_matches_definition(model, feed, folder):
    expected = run_model(model, feed, folder, optimize=False)["y"]
    guarded = {name: at_guard_page(array) for name, array in feed.items()}
    np.testing.assert_array_equal(run_kernels(model, guarded, folder)["y"], expected, strict=True)
    return expected
