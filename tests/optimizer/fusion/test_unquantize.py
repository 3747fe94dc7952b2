import numpy as np
import pytest

from fusewright.optimizer.fusion import unquantize
from fusewright.optimizer.fusion.unquantize import stored_as_uploaded, unquantized
from fusewright.optimizer.graph.layers import find_layers, is_int8_layer
from tests.graphs import normal, op_types, parse_model, run_model
from tests.optimizer.fusion.harness import BATCHNORM, RUNTIME, fuse_model, statistics

GRID = {"s": 0.05, "z": np.uint8(120), "out": 0.3}


def levels(*shape, dtype=np.int8):
    """Narrow enough that no CPU saturates."""
    return (np.clip(normal(*shape, scale=20), -63, 63) + 128 * (dtype == np.uint8)).astype(dtype)


def scales(*shape):
    return 0.01 + np.abs(normal(*shape, scale=0.01))


def stored_bytes(model):
    return sum(value.const_value.nbytes for value in model.graph.initializers.values())


@pytest.fixture
def raise_all(tmp_path):
    """Returns the upload and its raised form, whose answers differ by at most `atol`."""

    def run(graph, feed, atol, **weights):
        model = parse_model(graph, domains=RUNTIME, **weights)
        raised = unquantized(model, tmp_path, lambda node: True)
        wanted, found = (run_model(m, feed, tmp_path, optimize=False)["y"] for m in (model, raised))
        assert wanted.std() > 5 * atol
        np.testing.assert_allclose(found, wanted, atol=atol, rtol=0)
        assert not any(node.domain for node in raised.graph)
        return model, raised

    return run


def test_static_ops_become_groups_between_pairs(raise_all):
    _, raised = raise_all(
        """g (float[1,4,6,6] x) => (float[1,3] y) {
            q = QuantizeLinear(x, s, z)
            [conv] c = QLinearConv<pads = [1, 1, 1, 1]>(q, s, z, w, ws, zero, out, z, b)
            a = com.microsoft.QLinearAdd(c, out, z, q, s, z, out, z)
            r = com.microsoft.QLinearLeakyRelu<alpha = 0.1>(a, out, z, s, z)
            j = com.microsoft.QLinearConcat<axis = 1>(s, z, r, s, z, q, s, z)
            p = com.microsoft.QLinearGlobalAveragePool<channels_last = 0>(j, s, z, s, z)
            f = Flatten(p)
            [gemm] y = com.microsoft.QGemm<transB = 1>(f, s, z, m, ms, zeros, mb)
        }""",
        {"x": normal(1, 4, 6, 6)},
        atol=0.02,
        w=levels(4, 4, 3, 3),
        ws=scales(4),
        zero=np.zeros(4, np.int8),
        b=np.int32([900, -700, 0, 50]),
        m=levels(3, 8),
        ms=scales(3),
        zeros=np.zeros(3, np.int8),
        mb=np.int32([500, 0, -500]),
        **GRID,
    )
    assert [node.name for node in raised.graph if is_int8_layer(node)] == ["conv", "gemm"]


def test_a_static_matmul_keeps_a_scale_for_each_column(raise_all):
    raise_all(
        """g (float[2,5,8] x) => (float[2,5,8] y) {
            q = QuantizeLinear(x, s, z)
            m = QLinearMatMul(q, s, z, w, ws, zeros, s, z)
            y = DequantizeLinear(m, s, z)
        }""",
        {"x": normal(2, 5, 8)},
        atol=0.051,
        w=levels(8, 8),
        ws=scales(8),
        zeros=np.zeros(8, np.int8),
        **GRID,
    )


@pytest.mark.parametrize(
    "call",
    [
        "DynamicQuantizeMatMul(x, w, ws, zero, b)",
        "MatMulIntegerToFloat(q, w, s, ws, z, zero, b)",
        "QAttention<num_heads = 2>(q, w, b, s, ws, mask, z, zero)",
    ],
)
def test_dynamic_layers_get_the_standard_form(raise_all, call):
    _, raised = raise_all(
        f"""g (float[2,3,8] x, int32[2,3] mask) => (float[2,3,?] y) {{
            q, s, z = DynamicQuantizeLinear(x)  [it] y = com.microsoft.{call} }}""",
        {"x": normal(2, 3, 8), "mask": np.int32([[1, 1, 0], [0, 1, 1]])},
        atol=1e-5,
        w=levels(8, 24, dtype=np.uint8),
        ws=scales(24),
        zero=np.full(24, 125, np.uint8),
        b=normal(24),
    )
    assert [node.name for node in raised.graph if node.op_type == "MatMulInteger"] == ["it"]


def test_the_fused_ops_of_a_quantized_model_are_raised_only_for_the_quantizer(raise_all, tmp_path):
    model, raised = raise_all(
        """g (float[2,3,8] x) => (float[2,3,8] y) {
            m = com.microsoft.DynamicQuantizeMatMul(x, w, ws)
            y = com.microsoft.BiasGelu(m, b) }""",
        {"x": normal(2, 3, 8)},
        atol=1e-5,
        w=levels(8, 8),
        ws=scales(8),
        b=normal(8),
    )
    assert op_types(raised)[-2:] == ["Add", "Gelu"]
    assert fuse_model(model, tmp_path).shared_ops == "DynamicQuantizeMatMul BiasGelu"


def test_a_quantized_embedding_keeps_its_tables_in_8_bits(raise_all):
    model, raised = raise_all(
        """g (int32[1,3] ids) => (float[1,3,8] y) { y, n = com.microsoft.QEmbedLayerNormalization
            (ids, , words, places, , gamma, beta, , s, out, , s, out, z, other, , other, z) }""",
        {"ids": np.int32([[5, 0, 99]])},
        atol=1e-4,
        words=levels(100, 8, dtype=np.uint8),
        places=levels(4, 8, dtype=np.uint8),
        gamma=levels(8, dtype=np.uint8),
        beta=levels(8, dtype=np.uint8)[::-1],
        other=np.uint8(100),
        **GRID,
    )
    assert stored_bytes(raised) < 1.2 * stored_bytes(model)


DYNAMIC_CONV = f"""g (float[1,16,6,6] x) => (float[1,8,4,4] y) {{
    q, s, z = DynamicQuantizeLinear(x)
    [it] sums = ConvInteger(q, w, z, zero)
    f = Cast<to = 1>(sums)  both = Mul(s, ws)  scaled = Mul(f, both)  biased = Add(scaled, b)
    y = BatchNormalization(biased, {BATCHNORM})
}}"""
CONV_WEIGHTS = {
    "w": levels(8, 16, 3, 3, dtype=np.uint8),
    "zero": np.uint8(125),
    "ws": 0.01,
    "b": normal(1, 8, 1, 1),
    **statistics(8),
}


def test_a_dynamic_conv_is_a_float_layer_until_a_plan_leaves_it_so(raise_all, tmp_path):
    feed = {"x": normal(1, 16, 6, 6)}
    model, raised = raise_all(DYNAMIC_CONV, feed, atol=0.1, **CONV_WEIGHTS)
    assert (op_types(raised), list(find_layers(raised))) == (["Conv"], ["it"])
    again = stored_as_uploaded(raised, tmp_path)
    assert stored_bytes(again) < stored_bytes(model) < stored_bytes(raised) / 3
    wanted, found = (run_model(each, feed, tmp_path)["y"] for each in (raised, again))
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_layer_stays_if_it_is_not_wanted_or_would_fill_the_memory(tmp_path, monkeypatch):
    model = parse_model(DYNAMIC_CONV, **CONV_WEIGHTS)
    assert op_types(unquantized(model, tmp_path, lambda node: False)) == op_types(model)
    monkeypatch.setattr(unquantize, "available_memory_bytes", lambda: 10_000)
    assert op_types(unquantized(model, tmp_path, lambda node: True)) == op_types(model)


@pytest.mark.parametrize("shape", [(5, 40), (2, 5, 40)])
@pytest.mark.parametrize(
    ("bits", "zero"),
    [
        (4, None),
        (4, levels(6, 2, dtype=np.uint8)),
        (4, 8 + normal(6, 3)),
        (8, None),
        (8, levels(6, 3, dtype=np.uint8)),
    ],
    ids=["4", "4 with packed zeros", "4 with float zeros", "8", "8 with zeros"],
)
def test_blocks_are_unpacked_and_packed_again(raise_all, tmp_path, bits, zero, shape):
    feed, rows = {"x": normal(*shape)}, ",".join(map(str, shape[:-1]))
    model, raised = raise_all(
        f"""g (float[{rows},40] x) => (float[{rows},6] y) {{
            [it] y = com.microsoft.MatMulNBits<K = 40, N = 6, bits = {bits}, block_size = 16>
                (x, w, ws, {"" if zero is None else "zero"}, , b) }}""",
        feed,
        atol=1e-4,
        w=levels(6, 3, 2 * bits, dtype=np.uint8),
        ws=scales(6, 3),
        b=normal(6),
        **({} if zero is None else {"zero": zero}),
    )
    assert list(find_layers(raised)) == ["it"]
    again = stored_as_uploaded(raised, tmp_path)
    assert (op_types(again), stored_bytes(again)) == (["MatMulNBits", "Add"], stored_bytes(model))
    wanted, found = (run_model(each, feed, tmp_path)["y"] for each in (model, again))
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_branches_that_shared_their_blocks_share_the_matrix(tmp_path):
    call = "com.microsoft.MatMulNBits<K = 16, N = 4, bits = 4, block_size = 16>(x, w, ws)"
    model = parse_model(
        f"""g (float[2,16] x, bool c) => (float[2,4] y) {{ y = If(c) <
            then_branch = a () => (float[2,4] p) {{ p = {call} }},
            else_branch = b () => (float[2,4] q) {{ q = {call} }}> }}""",
        domains=RUNTIME,
        w=levels(4, 1, 8, dtype=np.uint8),
        ws=scales(4, 1),
    )
    raised = unquantized(model, tmp_path, lambda node: True)
    assert stored_bytes(raised) == 16 * 4 * 4
    assert stored_bytes(stored_as_uploaded(raised, tmp_path)) == stored_bytes(model)
