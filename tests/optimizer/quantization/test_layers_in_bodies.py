import numpy as np
import pytest

from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.eligibility import (
    EXCLUDED,
    NEVER_RUN,
    float_layers,
    unexercised_layers,
)
from fusewright.optimizer.quantization.plan import BALANCED, BLOCKS, DYNAMIC, HALF, STATIC, WEIGHTS
from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated, stored_bytes

INTEGER_KERNELS = {"DynamicQuantizeMatMul", "MatMulIntegerToFloat", "MatMulNBits", "QGemm"}


def branching(then, otherwise, shape="8, 64", limit=0.0, **weights):
    """The samples take both branches, unless the limit is out of their reach."""
    return parse_model(
        f"""g (float[{shape}] x) => (float[{shape}] y) {{
            sum = ReduceSum<keepdims = 0>(x)  above = Greater(sum, limit)
            y = If(above) <
                then_branch = t () => (float[{shape}] a) {{ {then} }},
                else_branch = e () => (float[{shape}] b) {{ {otherwise} }}>
        }}""",
        limit=limit,
        **weights,
    )


@pytest.mark.parametrize("form", [STATIC, DYNAMIC, BALANCED, BLOCKS, WEIGHTS])
def test_branches_that_share_a_weight_are_one_layer_and_store_it_once(tmp_path, form):
    model = branching(
        "p = MatMul(x, w)  a = Add(p, c)", "b = MatMul(x, w)", w=normal(64, 64), c=normal(64) * 9
    )
    net = Calibrated(model, tmp_path)
    (layer,) = net.quantizer.layers.values()
    assert {each.name for each in layer.with_twins} == {"p.node", "b.node"}
    quantized = net.build({layer.name.removesuffix(".node"): form}, compensated_rounding=True)
    assert stored_bytes(quantized) < 2 * 64 * 64
    assert bool(INTEGER_KERNELS & net.kernels(quantized).keys()) == (form != WEIGHTS)
    assert 30 < net.sqnr(quantized) < 60
    assert net.sqnr(lower(quantized).model) > 30


def test_convs_run_on_integers_on_both_sides_of_a_branchs_edge(tmp_path):
    shape = "1, 8, 6, 6"
    model = parse_model(
        f"""g (float[{shape}] x) => (float[{shape}] y) {{
            u = Conv(x, w0)  sum = ReduceSum<keepdims = 0>(x)  above = Greater(sum, limit)
            y = If(above) <
                then_branch = t () => (float[{shape}] a) {{ a = Conv(u, w1) }},
                else_branch = e () => (float[{shape}] b) {{ v = Conv(x, w2)  b = Add(v, u) }}>
        }}""",
        limit=0.0,
        **{f"w{n}": normal(8, 8, 1, 1, seed=n) for n in range(3)},
    )
    net = Calibrated(model, tmp_path)
    quantized = net.build()
    assert net.kernels(quantized)["QLinearConv"] == 2
    assert net.sqnr(quantized) > 27


@pytest.mark.parametrize(
    "loop",
    [
        """y = Loop(n, "", x) <body = b (int64 i, bool go, float[8, 64] v) =>
            (bool on, float[8, 64] t) { on = Identity(go)  p = MatMul(v, w)  t = Tanh(p) }>""",
        """y = Scan(x) <num_scan_inputs = 1,
            body = b (float[64] v) => (float[64] t) { p = MatMul(v, w)  t = Tanh(p) }>""",
    ],
)
@pytest.mark.parametrize("form", [STATIC, BALANCED, BLOCKS])
def test_a_layer_in_a_loop_is_calibrated_on_its_rounds(tmp_path, loop, form):
    graph = f"g (float[8, 64] x) => (float[8, 64] y) {{ {loop} }}"
    net = Calibrated(parse_model(graph, w=normal(64, 64, scale=0.1), n=3), tmp_path)
    assert net.quantizer.statistics.moments["p.node"].rows == 16 * 8 * (3 if "Loop" in loop else 1)
    quantized = net.build({"p": form}, bias_correction=True)
    assert INTEGER_KERNELS & net.kernels(quantized).keys()
    assert net.sqnr(quantized) > 25


def test_a_layer_in_a_branch_of_a_loop_is_quantized_without_statistics(tmp_path):
    model = parse_model(
        """g (float[8, 64] x) => (float[8, 64] y) {
            y = Loop(n, "", x) <body = b (int64 i, bool go, float[8, 64] v) =>
                (bool on, float[8, 64] t) {
                on = Identity(go)  early = Less(i, one)
                t = If(early) <
                    then_branch = t () => (float[8, 64] p) { p = MatMul(v, w) },
                    else_branch = e () => (float[8, 64] q) { q = Neg(v) }>
            }>
        }""",
        w=normal(64, 64),
        n=2,
        one=1,
    )
    net = Calibrated(model, tmp_path)
    assert "cannot see" in unexercised_layers(net.quantizer.layers, {})["p.node"]
    assert 30 < net.sqnr(net.build({"p": DYNAMIC}, compensated_rounding=True)) < 60


def test_a_branch_that_no_sample_takes_or_that_is_excluded_has_that_reason(tmp_path):
    weights = {"v": normal(64, 64), "w": normal(64, 64, seed=1)}
    model = branching("a = MatMul(x, v)", "b = MatMul(x, w)", limit=np.inf, **weights)
    quantizer = Calibrated(model, tmp_path).quantizer
    layers, seen = quantizer.layers, quantizer.statistics.tensors
    assert float_layers(layers, seen, ()) == {"a.node": NEVER_RUN}
    assert float_layers(layers, seen, ["If"]) == dict.fromkeys(layers, EXCLUDED)


@pytest.mark.parametrize(("limit", "taken"), [(np.inf, "b.node"), (-np.inf, "a.node")])
def test_the_twin_that_the_samples_run_stands_for_both(tmp_path, limit, taken):
    model = branching("a = MatMul(x, w)", "b = MatMul(x, w)", limit=limit, w=normal(64, 64))
    quantizer = Calibrated(model, tmp_path).quantizer
    assert list(quantizer.layers) == [taken]
    assert not float_layers(quantizer.layers, quantizer.statistics.tensors, ())


@pytest.mark.parametrize(("form", "most"), [(DYNAMIC, 0.3), (WEIGHTS, 0.3), (HALF, 0.51)])
def test_a_bodys_own_float_weights_are_not_delivered_too(tmp_path, form, most):
    model = branching(
        "a = MatMul(x, w)", "b = MatMul(x, v)", w=normal(64, 64), v=normal(64, 64) * 2
    )
    for name in "wv":
        weights = model.graph.initializers.pop(name)
        weights.consumers()[0].graph.register_initializer(weights)
    net = Calibrated(model, tmp_path)
    plan = net.plan({"a": form, "b": form})
    if form == HALF:
        plan = plan.model_copy(update={"format": "fp16", "float_nodes": [*plan.layers]})
    converted = net.quantizer.build(plan)
    assert stored_bytes(converted) < most * stored_bytes(model)
    assert net.sqnr(converted) > 30
