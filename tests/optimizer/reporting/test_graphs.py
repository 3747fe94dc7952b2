import numpy as np
import onnx
import onnx_ir as ir

from fusewright.optimizer.native import ops
from fusewright.optimizer.quantization.plan import DYNAMIC
from fusewright.optimizer.report import Layer
from fusewright.optimizer.reporting import graphs
from fusewright.optimizer.reporting.graphs import describe_graphs
from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated

SIGNATURE = "g (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y)"
WEIGHTS = {"w": normal(2, 2, 1, 1), "v": normal(2), "s": 0.1, "q": np.ones((2, 2, 1, 1), np.int8)}


def model(body, **options):
    return parse_model(f"{SIGNATURE} {{ {body} }}", **WEIGHTS, **options)


def steps(described, side="after"):
    """Between the input and the output: op, precision, and the ops that each stands for."""
    before = described.before.nodes
    return [
        (node.op, node.precision, [before[source].op for source in node.sources])
        for node in getattr(described, side).nodes[1:-1]
    ]


RESIDUAL = "a = Conv(x, w)  b = BatchNormalization(a, v, v, v, v)  c = Add(b, x)  y = Relu(c)"
FUSED = "[conv] b = Conv(x, w)  c = Add(b, x)  y = Relu(c)"
ALL_FOUR = ["Conv", "BatchNormalization", "Add", "Relu"]


def test_a_quantized_group_is_one_step_that_stands_for_all_it_replaced():
    quantized = model("""
        xq = QuantizeLinear(x, s)  xd = DequantizeLinear(xq, s)  wd = DequantizeLinear(q, s)
        [conv] raw = Conv(xd, wd)  bq = QuantizeLinear(raw, s)  b = DequantizeLinear(bq, s)
        c = Add(b, xd)  y = Relu(c)
    """)

    described = describe_graphs(model(RESIDUAL), quantized, fused=model(FUSED))

    assert steps(described) == [("Conv+Add+Relu", "int8", ALL_FOUR)]
    assert [node.inputs for node in described.before.nodes] == [[], [0], [1], [0, 2], [3], [4]]
    assert [node.inputs for node in described.after.nodes] == [[], [0], [1]]
    assert described.after.onnx_nodes == 8


def test_a_kernel_is_matched_although_it_renames_its_tensor():
    body = f"[conv] t = {ops.DOMAIN}.Int8ConvToFloat(x, q)  y = Transpose(t)"
    native = model(body, domains={ops.DOMAIN: 1})
    native.graph[0].metadata_props[ops.FUSED_OPS_KEY] = "Conv+Add+Relu"

    described = describe_graphs(model(RESIDUAL), model(FUSED), native=native, fused=model(FUSED))

    assert steps(described, "native") == [
        ("Conv+Add+Relu", "int8", ALL_FOUR),
        ("Transpose", None, []),
    ]


def test_the_scaling_around_an_integer_product_belongs_to_its_layer():
    original = model("[up] m = MatMul(x, w)  y = Add(m, s)")
    dynamic = model("""
        ["up/abs"] peak = Abs(x)  ["up/div"] rows = Div(x, peak)
        levels, scale, zero = DynamicQuantizeLinear(rows)
        ["up/matmulinteger"] sums = MatMulInteger(levels, q, zero)
        wide = Cast<to = 1>(sums)  both = Mul(scale, s)  scaled = Mul(wide, both)
        ["up/mul"] bare = Mul(scaled, peak)  ["up/add"] y = Add(bare, s)
    """)
    layers = [Layer(name="up", op="MatMul", precision="int8-per-token")]

    described = describe_graphs(original, dynamic, fused=original, layers=layers)

    assert steps(described) == [("MatMul+Add", "int8-per-token", ["MatMul", "Add"])]
    assert described.after.nodes[1].name == "up"


def test_weights_alone_in_int8_are_told_from_int8_arithmetic():
    stored = model("wd = DequantizeLinear(q, s)  y = Conv(x, wd)")

    assert steps(describe_graphs(model("y = Conv(x, w)"), stored))[0][1] == "int8-weights"


def test_a_quantized_table_is_one_step():
    original = model("[words] rows = Gather(w, x)  y = Relu(rows)")
    stored = model("""
        ["words/gather"] levels = Gather(q, x)  ["words/gather_1"] scales = Gather(v, x)
        ["words/cast"] wide = Cast<to = 1>(levels)  ["words/mul"] rows = Mul(wide, scales)
        y = Relu(rows)
    """)
    layers = [Layer(name="words", op="Gather", precision="int4")]

    described = describe_graphs(original, stored, fused=original, layers=layers)

    assert steps(described) == [("Gather", "int4", ["Gather"]), ("Relu", None, ["Relu"])]
    assert [node.inputs for node in described.after.nodes] == [[], [0], [1], [2]]


def test_a_result_that_is_needed_twice_ends_its_group():
    branching = model("a = Conv(x, w)  b = Relu(a)  y = Mul(a, b)")

    assert [op for op, *_ in steps(describe_graphs(branching, branching))] == [
        "Conv",
        "Relu",
        "Mul",
    ]


def test_unsorted_nodes_and_what_subgraphs_read_keep_their_edges():
    tangled = model("""
        y = If(s) <then_branch = t () => (float[] o) { o = Neg(a) },
                   else_branch = e () => (float[] p) { p = Abs(a) }>
        a = Relu(x)
    """)

    nodes = describe_graphs(tangled, tangled).before.nodes

    assert [(node.op, node.inputs) for node in nodes[1:3]] == [("Relu", [0]), ("If", [1])]


def test_a_name_that_is_not_unicode_stays_text():
    saved = ir.to_proto(model("[nodeAA] y = Relu(x)")).SerializeToString()
    odd = ir.from_proto(onnx.ModelProto.FromString(saved.replace(b"AA", b"\xff\xfe")))

    assert describe_graphs(odd, odd).after.nodes[1].name == "node\ufffd\ufffd"


def test_a_huge_graph_is_cut_and_says_so(monkeypatch):
    monkeypatch.setattr(graphs, "MAX_STEPS", 3)

    described = describe_graphs(model(RESIDUAL), model(FUSED), fused=model(FUSED))

    assert (len(described.before.nodes), described.before.omitted) == (3, 3)
    assert described.after.nodes[1].sources == [1, 2]


def test_a_gru_that_is_spelled_out_is_still_one_step(tmp_path):
    graph = """g (float[5, 1, 8] x, float[1, 1, 4] h) => (float[5, 1, 1, 4] y) {
        y = GRU<hidden_size = 4>(x, w, r, "", "", h)
    }"""
    net = Calibrated(parse_model(graph, w=normal(1, 12, 8), r=normal(1, 12, 4)), tmp_path)
    layer = Layer(name="y.node", op="GRU", precision="int8-dynamic")

    described = describe_graphs(
        net.original, net.build({"y": DYNAMIC}), fused=net.model, layers=[layer]
    )

    *_, gru, _ = described.after.nodes
    assert len(described.after.nodes) == 4
    assert (gru.op, gru.precision, gru.inputs, gru.sources) == ("GRU", "int8-dynamic", [0, 1], [2])
