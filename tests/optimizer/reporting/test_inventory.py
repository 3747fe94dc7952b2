import numpy as np
import pytest

from fusewright.optimizer.reporting.inventory import take_inventory
from tests.graphs import normal, parse_model

DOMAINS = {"com.microsoft": 1, "ai.onnx.ml": 3, "local": 1}
WEIGHTS = {
    "w": normal(8, 8),
    "half": normal(8, 8).astype(np.float16),
    "other": np.ones((8, 8), np.float32),
    "q": np.ones((8, 8), np.int8),
    "stack": normal(3, 8, 8),
    "b": normal(8),
    "s": np.float32(0.1),
    "z": np.int8(0),
    "grid": normal(64, 2),
    "ids": np.ones((16, 16), np.int64),
}


def inventory_of(body, functions=""):
    graph = f"g (float[N, 8] x, int64[N] i, bool c) => (float[N, 8] y) {{ {body} }} {functions}"
    used = {name: array for name, array in WEIGHTS.items() if name in words_of(body)}
    return take_inventory(parse_model(graph, domains=DOMAINS, **used))


def words_of(text):
    return "".join(each if each.isalnum() else " " for each in text).split()


@pytest.mark.parametrize(
    ("body", "precision", "nbytes"),
    [
        ("[it] y = Gemm(x, w, b)", "fp32", 288),
        ("[it] y = MatMul(w, x)", "fp32", 256),
        ("[it] y = MatMul(x, b)", "fp32", 32),
        ("t = Transpose(w)  [it] y = MatMul(x, t)", "fp32", 256),
        ("k = Constant<value = float[1, 2] {1, 2}>()  [it] y = MatMul(x, k)", "fp32", 8),
        ("[it] y = com.microsoft.FusedConv(x, stack, b)", "fp32", 800),
        ("[it] y = com.microsoft.Attention(x, w, b)", "fp32", 288),
        ("[it] y = com.microsoft.EmbedLayerNormalization(i, i, w, other)", "fp32", 512),
        ("[it] y = GRU(x, stack, w)", "fp32", 1024),
        ('[it] y = Einsum<equation = "ab,bc->ac">(x, w)', "fp32", 256),
        ("[it] y = Gather(w, i)", "fp32", 256),
        ("[it] y = ai.onnx.ml.LinearRegressor<coefficients = [1.0, 2.0]>(x)", "fp32", 8),
        ("[it] y = MatMul(x, half)", "fp16", 128),
        ("t = Cast<to = 1>(half)  [it] y = MatMul(x, t)", "fp16", 128),
        ("t = DequantizeLinear(q, s)  [it] y = MatMul(x, t)", "int8-weights", 68),
        ("[it] r = Gather(q, i)  y = DequantizeLinear(r, s)", "int8-weights", 64),
        ("[it] y = QLinearMatMul(x, s, z, q, s, z, s, z)", "int8", 69),
        ("a, k, o = DynamicQuantizeLinear(x)  [it] y = MatMulInteger(a, q, o)", "int8-dynamic", 64),
        ("[it] y = com.microsoft.DynamicQuantizeLSTM(x, q, q)", "int8-dynamic", 64),
        ("[it] y = com.microsoft.MatMulNBits<bits = 4>(x, q, b)", "int4", 96),
        (
            """a = QuantizeLinear(x, s, z)  d = DequantizeLinear(a, s, z)
            k = QuantizeLinear(w, s, z)  t = DequantizeLinear(k, s, z)  [it] y = MatMul(d, t)""",
            "int8",
            261,
        ),
    ],
)
def test_a_layer_is_found_with_its_precision_and_bytes(body, precision, nbytes):
    found = inventory_of(body)

    assert found.precisions == {"it": precision}
    assert found.bytes_by_layer(["it"]) == {"it": nbytes}


@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, x)",
        "y = Gemm(x, x, b)",
        "y = QLinearMatMul(x, s, z, x, s, z, s, z)",
        "y = Add(x, w)",
        "y = LayerNormalization(x, b, b)",
        "y = Gather(grid, i)",
        "y = Gather(ids, i)",
        "t = MatMul(w, w)  y = Add(x, t)",
        "t = RandomNormalLike(w)  y = MatMul(x, t)",
    ],
)
def test_other_constants_count_as_bytes_but_make_no_layer(body):
    found = inventory_of(body)

    assert not found.layers
    assert found.nbytes == sum(WEIGHTS[name].nbytes for name in WEIGHTS.keys() & words_of(body))


def test_a_shared_weight_counts_once():
    found = inventory_of("[table] r = Gather(w, i)  t = Transpose(w)  [head] y = MatMul(r, t)")

    assert found.bytes_by_layer(["head", "table"]) == {"head": 256, "table": 0}
    assert found.nbytes == 256


@pytest.mark.parametrize(
    ("body", "names"),
    [
        (
            """y = If(c) <then_branch = t () => (float[N, 8] p) { [one] p = MatMul(x, w) },
            else_branch = e () => (float[N, 8] r) { [two] r = MatMul(x, w) }>""",
            ["one", "two"],
        ),
        (
            """y, u = Loop(i, c, b, w) <body = t (int64 n, bool go, float[8] h, float[8, 8] k)
            => (bool on, float[8] p, float[8, 8] same) {
                on = Identity(go)  same = Identity(k)  [step] p = MatMul(h, k)
                [state] r = MatMul(x, h) }>""",
            ["step"],
        ),
        (
            """y = Scan(x, stack) <num_scan_inputs = 1, body = t (float[N, 8] h, float[8, 8] k)
            => (float[N, 8] p) { [step] p = MatMul(h, k) }>""",
            ["step"],
        ),
    ],
    ids=["If", "Loop", "Scan"],
)
def test_layers_in_bodies_are_found(body, names):
    found = inventory_of(body)

    assert list(found.layers) == names
    assert all(f"= {layer.within.op_type}(" in body for layer in found.layers.values())


def test_a_function_has_its_layers_at_every_call_and_its_own_weights_once():
    function = """<domain: "local", opset_import: ["": 17]> Block (a, given) => (r) {
        own = Constant<value = float[1, 2] {1, 2}>()
        [first] p = MatMul(a, given)  [second] r = MatMul(p, own) }"""

    found = inventory_of("[u] t = local.Block(x, w)  [v] y = local.Block(t, other)", function)

    sizes = found.bytes_by_layer(found.layers)
    assert sizes == {"u/first": 256, "u/second": 8, "v/first": 256, "v/second": 0}
