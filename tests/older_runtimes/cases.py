"""Models as Fusewright writes them, each with a feed."""

from itertools import product

import numpy as np
import onnx_ir as ir

from fusewright.optimizer import artifacts
from fusewright.optimizer.fusion.tuning import Tuner
from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.query import constant_of
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.definitions import native_node
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.plan import (
    BALANCED,
    FLOAT,
    STATIC,
    STATIC_BALANCED,
    WEIGHTS,
    Form,
    LayerPlan,
)
from tests.graphs import normal, parse_model
from tests.optimizer.fusion import transformers
from tests.optimizer.fusion.harness import never_faster
from tests.optimizer.native import (
    decoders,
    test_branches,
    test_byte_winograd,
    test_padding,
    test_recurrent,
)
from tests.optimizer.native.models import UINT8, layer, one_node, random_levels, random_weights
from tests.optimizer.native.random_graphs import RandomNetwork
from tests.optimizer.native.test_kernels import ADD, AFFINE, CURVE, GATE, HARD_GATE, LEAKY, MULTIPLY
from tests.optimizer.quantization.calibrated import Calibrated
from tests.optimizer.targets.networks import IMAGES, TOKENS, residual, run_job

CLIP = ops.EpilogueStep("clip", (-30.5, 41.5))
EPILOGUES = [[], [CLIP], [LEAKY, ADD], [HARD_GATE, AFFINE], [GATE], [CURVE, MULTIPLY]]
SHAPE = (2, 6, 5, 16)
# From the lowest that Fusewright writes to the highest that ONNX Runtime 1.18 reads.
OPSETS = (13, 17, 18, 21)
SEEDS = [seed for seed in range(14) if RandomNetwork(seed).opset <= max(OPSETS)]


def single_nodes():
    """Every op, and each that has an epilogue with every kind of step. All read SHAPE."""
    filters, matrix, pads = random_weights(16, 16, 3, 3), random_weights(16, 16), [1, 1, 1, 1]
    for steps, ending in product(EPILOGUES, ("", ops.TO_FLOAT)):
        yield layer(ops.CONV + ending, filters, steps, pads=pads)
        yield layer("Float32Conv" + ending, np.float32(40) * filters, steps, pads=pads)
        for op, transposed in product(("Int8MatMul", "DynamicMatMul"), (0, 1)):
            yield layer(op + ending, matrix, steps, ir.DataType.FLOAT, transposed=transposed)
        for transposed in (0, 1):
            op, floats = "Float32MatMul" + ending, np.float32(40) * matrix
            yield layer(op, floats, steps, transposed=transposed)
        attributes = ops.step_attributes(steps) | ({} if ending else {"output_zero_point": 9})
        operand = UINT8 if {ADD, MULTIPLY} & {*steps} else None
        yield one_node(ops.ELEMENTWISE + ending, [normal(16)] * 2, attributes, operand=operand)
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "dilations": [1, 1], "pads": [1, 0, 1, 1]}
    mean = {"scale": 1.7, "input_zero_point": 125, "output_zero_point": 90}
    for flag in (0, 1):
        yield one_node("Int8MaxPool", [], window | {"ceil_mode": flag})
        yield one_node("Int8AveragePool", [], window | mean | {"count_include_pad": flag})
    yield one_node("Int8GlobalAveragePool", [], mean)
    yield one_node(ops.QUANTIZE, [], {"scale": 0.02, "output_zero_point": 113})
    yield one_node("RepeatPixels", [], {"factors": [2, 3]})
    for op, constants, attributes in (
        ("RepeatPixels", [], {"factors": [3, 1]}),
        ("Float32GlobalAveragePool", [], {}),
        (ops.ATTENTION, [normal(*SHAPE, seed=1)] * 2, {"scale": 0.25}),
        (ops.ATTENTION, [*[normal(*SHAPE, seed=1)] * 2, normal(6, 6)], {"scale": 0.25}),
        ("LayerNorm", [normal(16), normal(16, seed=1)], {"epsilon": 1e-5}),
        ("RmsNorm", [normal(16)], {"epsilon": 1e-5}),
    ):
        yield one_node(op + ops.TO_FLOAT, constants, attributes, source=ir.DataType.FLOAT)


def every_node(opset):
    """Side by side in one model, where a runtime could take one's body for another's."""
    feed = {"UINT8": random_levels(*SHAPE), "FLOAT": normal(*SHAPE)}
    fed = {name: ir.val(name, ir.DataType[name], SHAPE) for name in feed}
    model = ir.Model(ir.Graph(fed.values(), [], nodes=[], opset_imports={"": opset}), ir_version=8)
    editor = Editor(model)
    for index, [single] in enumerate(each.graph for each in single_nodes()):
        if ops.base_op(single) == "LayerNorm" and opset < 17:
            continue
        inputs = [
            fed[v.dtype.name] if v.is_graph_input() else editor.constant(constant_of(v), "constant")
            for v in single.inputs
        ]
        attributes = {name: found.value for name, found in single.attributes.items()}
        name = f"{single.op_type}{index}"
        node = native_node(editor, single.op_type, inputs, name, attributes, name)
        model.graph.append(node)
        model.graph.outputs.extend(node.outputs)
    return model, feed


def random_network(seed, folder):
    """A portable model of mixed forms, and its native twin."""
    network = RandomNetwork(seed)
    net = Calibrated(network.model(), folder)
    forms = {
        name.removesuffix(".node"): network.pick(
            [FLOAT, STATIC, STATIC, BALANCED if each.is_pointwise else STATIC]
        )
        for name, each in net.quantizer.layers.items()
    }
    portable = net.build(forms)
    return (portable, net.feeds[0]), (lower(portable).model, net.feeds[0])


def dense_forms(opset, folder):
    """Every way to quantize a MatMul, whichever a job's timings would pick."""
    dynamic = [LayerPlan(precision=form) for form in (Form.DYNAMIC, Form.PER_TOKEN)]
    forms = {
        f"y{i}": f for i, f in enumerate([STATIC, STATIC_BALANCED, WEIGHTS, BALANCED, *dynamic])
    }
    outputs = ", ".join(f"float[2, 9, 32] {name}" for name in forms)
    lines = " ".join(f"{name} = MatMul(x, w{name})" for name in forms)
    weights = {f"w{name}": normal(32, 32, seed=seed) for seed, name in enumerate(forms)}
    graph = f"g (float[2, 9, 32] x) => ({outputs}) {{ {lines} }}"
    net = Calibrated(parse_model(graph, opset=opset, **weights), folder)
    return net.build(forms), net.feeds[0]


def byte_winograd(opset):
    model = test_byte_winograd.conv("pads=[1,0,1,1]")
    model.opset_imports[""] = opset
    return lower(model, algorithms=test_byte_winograd.IN_BYTES).model, {"x": normal(2, 40, 5, 6)}


def recurrent_node(op, opset):
    model, feed = test_recurrent.recurrent(op, direction="bidirectional", is_full=True, opset=opset)
    return lower(model).model, feed


def in_a_branch(first):
    return lower(test_branches.two_ways()).model, test_branches.feed_of(first)


def padded_batch():
    model = lower(test_padding.encoder(), algorithms=test_padding.SKIPPING).model
    return model, test_padding.feed_of([[1, 1, 0, 0], [1, 1, 1, 0]])


def language_nodes(opset):
    """The ops for language models, with a prompt after a past."""
    model = lower(decoders.blockwise_decoder(opset)).model
    return model, decoders.decoder_feed(5, 7)


def encoder():
    """As opset 13 spells it, so that fusing its LayerNorm and its GELU raises the opset."""
    return parse_model(
        """g (int64[N, T] ids) => (float[N, T, 64] y) {
            x = Gather(table, ids)
            mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)  square = Pow(centred, two)
            variance = ReduceMean<axes = [-1]>(square)  safe = Add(variance, epsilon)
            deviation = Sqrt(safe)  unit = Div(centred, deviation)
            scaled = Mul(unit, gain)  n = Add(scaled, gain)
            q = MatMul(n, w0)  k = MatMul(n, w1)  v = MatMul(n, w2)
            qh = Reshape(q, heads)  kh = Reshape(k, heads)  vh = Reshape(v, heads)
            qt = Transpose<perm = [0, 2, 1, 3]>(qh)  kt = Transpose<perm = [0, 2, 3, 1]>(kh)
            vt = Transpose<perm = [0, 2, 1, 3]>(vh)
            scores = MatMul(qt, kt)  shares = Softmax<axis = -1>(scores)  m = MatMul(shares, vt)
            mt = Transpose<perm = [0, 2, 1, 3]>(m)  mixed = Reshape(mt, merged)
            up = MatMul(mixed, w3)  t = Div(up, root)  e = Erf(t)  gate = Add(e, one)
            gated = Mul(up, gate)  g = Mul(gated, half)  down = MatMul(g, w4)  y = Add(down, x)
        }""",
        opset=13,
        ir_version=7,
        table=normal(200, 64),
        gain=1 + normal(64, scale=0.1),
        heads=[0, 0, 4, 16],
        merged=[0, 0, 64],
        **{f"w{index}": normal(64, 64, seed=index, scale=0.06) for index in range(5)},
        two=2.0,
        epsilon=1e-5,
        root=2**0.5,
        one=1.0,
        half=0.5,
    )


TUNED = {
    "tuned_encoder": (transformers.encoder, transformers.encoder_feed(2, 5)),
    "tuned_prefill": (transformers.decoder, transformers.decoder_feed(2, 5, 0)),
    "tuned_step": (transformers.decoder, transformers.decoder_feed(2, 1, 4)),
}


def tuned(name, folder):
    make, feed = TUNED[name]
    return Tuner(folder, never_faster).tuned(make()), feed


JOBS = {
    "cnn_int8": (residual, IMAGES, "int8"),
    "cnn_fp16": (residual, IMAGES, "fp16"),
    "encoder_int8": (encoder, TOKENS, "int8"),
    "encoder_fp16": (encoder, TOKENS, "fp16"),
    "encoder_int4": (encoder, TOKENS, "int4"),
}
FILES = {
    "portable": artifacts.MODEL,
    "native": artifacts.NATIVE_MODEL,
    "fused": artifacts.FUSED_MODEL,
}


def delivered(name, folder):
    """Of a whole job, each model that it delivers."""
    make, samples, precision = JOBS[name]
    run_job(folder, make(), samples, precision=precision)
    feed = {key: array[0] for key, array in samples.items()}
    paths = {role: folder / "out" / file for role, file in FILES.items()}
    return {role: (ir.load(path), feed) for role, path in paths.items() if path.exists()}
