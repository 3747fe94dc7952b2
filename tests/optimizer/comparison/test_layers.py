"""A comparison's table of layers."""

import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer.comparison.matching import match_layers
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.reporting.inventory import take_inventory
from tests.graphs import normal, parse_model
from tests.optimizer import exports

CONVS = """g (float[1, 2, 6, 6] x) => (float[1, 3, 6, 6] y) {
    [first] a = Conv(x, u)  r = Relu(a)  [second] y = Conv(r, v) }"""
U, V = normal(4, 2, 1, 1), normal(3, 4, 1, 1, seed=1)
HALVED = """g (float[1, 2, 6, 6] x) => (float[1, 3, 6, 6] y) {
    [first] a = Conv(x, u)  r = Relu(a)  w = Cast<to = 1>(v)  [second_quant] y = Conv(r, w) }"""


@pytest.fixture
def compare(tmp_path, monkeypatch):
    monkeypatch.setattr("fusewright.optimizer.measure.latency._MAX_ROUNDS", 7)
    monkeypatch.setattr("fusewright.optimizer.measure.memory._STATUS", tmp_path / "no subprocess")

    def compare(b, a=None, samples=None, **how):
        a = a or parse_model(CONVS, u=U, v=V)
        a, b = (
            exports.save(tmp_path / n, x) if isinstance(x, dict) else save_model(x, tmp_path / n)
            for n, x in (("a", a), ("b", b))
        )
        samples = exports.save(tmp_path / "s", samples or {"x.npz": {"x": normal(8, 2, 6, 6)}})
        return optimizer.compare(a, b, tmp_path / "out", evaluation=samples, **how)

    return compare


def test_each_layer_of_b_stands_beside_its_match_in_a(compare):
    report = compare(parse_model(HALVED, u=U * 1.1, v=V.astype(np.float16)))

    first, second = report.layers
    assert (first.name, first.op, first.precision) == ("first", "Conv+Relu", "fp32")
    assert (second.precision, second.before_bytes, second.after_bytes) == ("fp16", 48, 24)
    assert (report.totals.before_bytes, report.totals.after_bytes) == (80, 56)
    # One factor for all channels is an error: 10% of the result, so a little under 20 dB.
    assert 16 < first.sqnr_db < 20 and first.reason is None
    assert all(x.before_ms is not None and x.after_ms is not None for x in report.layers)
    assert report.totals.after_ms >= first.after_ms + second.after_ms - 1e-9


def test_close_to_the_deadline_single_layers_are_not_measured(compare):
    report = compare(parse_model(CONVS, u=U * 1.1, v=V), deadline_s=0.01)

    assert [(each.after_ms, each.sqnr_db) for each in report.layers] == [(None, None)] * 2


def test_equalized_channels_are_no_error(compare):
    factors = np.float32([1, 0.5, 0.25, 2])
    b = parse_model(CONVS, u=U / factors[:, None, None, None], v=V * factors[:, None, None])

    first, second = compare(b).layers

    assert first.sqnr_db > 80 and "scaled differently" in first.reason
    assert second.sqnr_db > 80 and second.reason is None


def test_a_relu_that_only_the_range_applies_is_no_error(compare):
    graph = """g (float[1, 2, 6, 6] x) => (float[1, 3, 6, 6] y) {
        [first] r = Conv(x, u)  q = QuantizeLinear(r, step, zero)
        d = DequantizeLinear(q, step, zero)  [second] y = Conv(d, v) }"""
    b = parse_model(graph, u=U, v=V, step=np.float32(0.04), zero=np.uint8(0))

    assert 30 < compare(b).layers[0].sqnr_db < 60


def test_layers_without_a_match_are_named(compare):
    one = "g (float[1, 2, 6, 6] x) => (float[1, 3, 6, 6] y) { [only] y = Conv(x, w) }"

    report = compare(parse_model(one, w=normal(3, 2, 1, 1)))

    [layer] = report.layers
    assert (layer.before_bytes, layer.before_ms, layer.sqnr_db) == (None, None, None)
    assert layer.reason == "No layer of A matches it."
    assert any("no match for 2 layers of A: 'first' and 'second'" in x for x in report.notes)


def test_each_part_has_its_layers(compare):
    files = exports.speech_recognizer("cacheless")

    report = compare(files, files, exports.spectra(2))

    assert {x.part for x in report.layers} == {"encoder_model.onnx", "decoder_model.onnx"}
    assert all(x.before_bytes == x.after_bytes and x.sqnr_db > 100 for x in report.layers)
    assert report.totals.before_bytes >= sum(x.before_bytes for x in report.layers)


def chain(**widths):
    """Products by name, each with so many columns."""
    body = " ".join(f"[{n}] y{at} = MatMul(x, w{at})" for at, n in enumerate(widths))
    weights = {f"w{at}": normal(4, width) for at, width in enumerate(widths.values())}
    model = parse_model(f"g (float[1, 4] x) => (float[1, N] y0) {{ {body} }}", **weights)
    return take_inventory(model).layers


@pytest.mark.parametrize(
    ("a", "b", "matches"),
    [
        ({"fc": 2, "fc_1": 2}, {"fc_1_quant": 2, "fc_quant": 2}, ["fc_1", "fc"]),
        ({"p": 2, "q": 3, "r": 5}, {"s": 2, "t": 5}, ["p", "r"]),
        ({"MatMul_1": 2, "MatMul_2": 3}, {"MatMul_2": 2, "MatMul_3": 3}, ["MatMul_1", "MatMul_2"]),
    ],
    ids=["by name", "by order and size", "counted names"],
)
def test_matching(a, b, matches):
    assert match_layers(chain(**a), chain(**b)) == {n: [x] for n, x in zip(b, matches, strict=True)}


def test_a_kernel_of_ours_is_one_layer_that_may_stand_for_several():
    graph = """g (float[1, 4] x) => (float[1, 2] y) {
        [up] y = ai.fusewright.BlockGatedToFloat<bits = [4, 4]>(x, gate, lift) }"""
    weights = dict.fromkeys(("gate", "lift"), np.zeros((2, 1, 2), np.uint8))
    b = take_inventory(parse_model(graph, domains={"ai.fusewright": 1}, **weights)).layers

    assert b["up"].precision == "int4"
    assert match_layers(chain(gate=2, up=2, other=2), b) == {"up": ["up", "gate"]}
