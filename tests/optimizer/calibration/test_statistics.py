import numpy as np
import pytest

from fusewright.optimizer.calibration import statistics
from fusewright.optimizer.calibration.statistics import collect_statistics
from fusewright.optimizer.graph.layers import find_layers
from tests.graphs import normal, parse_model, run_model

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DENSE = "g (float[N, 3] x) => (float[N, 2] y) { [dense] y = MatMul(x, w) }"
TEXT = """
g (float[1, T, 3] x, int64[1, T] attention_mask) => (float[1, 2] y) {
    [dense] h = MatMul(x, w)  y = ReduceMean<axes = [1], keepdims = 0>(h)
}
"""


def collect(model, feeds, folder, axis=-1):
    layers = list(find_layers(model).values())
    axes = {layer.input_name: axis for layer in layers}
    return collect_statistics(model, axes, layers, iter(feeds), len(feeds), folder)


@pytest.mark.parametrize(
    ("sizes", "kernel", "groups", "attributes"),
    [
        ((9,), (3,), 1, "pads = [2, 0], strides = [2]"),
        ((7, 8), (1, 1), 1, "strides = [2, 3]"),
        ((7, 8), (3, 2), 2, "pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 3]"),
        ((7, 8), (3, 3), 4, "pads = [2, 2, 2, 2], dilations = [2, 2]"),
        ((7, 8), (2, 3), 1, 'auto_pad = "SAME_UPPER", strides = [1, 2]'),
        ((7, 8), (2, 3), 2, 'auto_pad = "SAME_LOWER", strides = [3, 2]'),
        ((8, 8), (1, 1), 1, 'auto_pad = "SAME_UPPER", strides = [2, 2]'),
        ((7, 8), (3, 3), 1, 'auto_pad = "VALID", strides = [2, 2]'),
        ((4, 5, 6), (2, 3, 1), 2, "pads = [1, 0, 0, 0, 1, 1], strides = [1, 2, 2]"),
    ],
)
def test_drawn_rows_and_their_moments_reproduce_the_convolution(
    tmp_path, sizes, kernel, groups, attributes
):
    free = ", ".join("?" * (2 + len(sizes)))
    conv = f"[conv] y = Conv<group = {groups}, {attributes}>(x, w, b)"
    weights = {"w": normal(8, 4 // groups, *kernel), "b": normal(8)}
    model = parse_model(f"g (float[{free}] x) => (float[{free}] y) {{ {conv} }}", **weights)
    x, layer = 1 + normal(2, 4, *sizes), find_layers(model)["conv"]
    y = np.moveaxis(run_model(model, {"x": x}, tmp_path)["y"], 1, -1).reshape(-1, 8)
    matrix = layer.matrix()

    rows = layer.draw_rows(x, 10_000, np.random.default_rng(0))
    np.testing.assert_allclose(np.hstack(rows @ matrix) + layer.bias(), y, atol=1e-4)
    few = np.hstack(layer.draw_rows(x, 5, np.random.default_rng(0)) @ matrix) + layer.bias()
    assert np.isclose(few[:, None], y, atol=1e-4).all(axis=2).any(axis=1).tolist() == [True] * 5

    moments = collect(model, [{"x": x[:1]}, {"x": x[1:]}], tmp_path, axis=1).moments["conv"]
    mean = np.einsum("gd,gdc->gc", moments.mean, matrix).ravel() + layer.bias()
    variance = np.einsum("gdc,gde,gec->gc", matrix, moments.covariance, matrix).ravel()
    np.testing.assert_allclose([mean, variance], [y.mean(0), y.var(0)], rtol=1e-3, atol=1e-4)


def test_samples_alternate_between_halves_and_empty_ones_do_no_harm(tmp_path):
    batches = [[[1, 0, -2], [3, 0, -1]], [[5, 0, -4]], np.empty((0, 3))]
    feeds = [{"x": np.float32(batch)} for batch in batches]
    collected = collect(parse_model(DENSE, w=normal(3, 2)), feeds, tmp_path)
    seen = collected.tensors["x"]
    assert [(half.low, half.high) for half in seen.halves] == [(-2, 3), (-4, 5)]
    assert (seen.channel_low.tolist(), seen.channel_high.tolist()) == ([1, 0, -4], [5, 0, -1])
    assert (collected.samples, seen.elements, collected.moments["dense"].rows) == (3, 6, 3)


def test_padding_tokens_spoil_neither_ranges_nor_moments(tmp_path):
    x = np.float32([[[1, 2, 3], [3, 2, 1], [500, -500, -np.inf]]])
    feeds = [{"x": x, "attention_mask": np.array([[1, 1, 0]])}]
    collected = collect(parse_model(TEXT, w=normal(3, 2)), feeds, tmp_path)
    seen = collected.tensors["x"]
    assert (seen.halves[0].low, seen.halves[0].high, seen.has_masks) == (0, 3, False)
    assert collected.moments["dense"].mean.tolist() == [[2, 2, 2]]
    assert seen.elements == x.size


def test_masks_are_flagged_and_kept_out_of_the_moments(tmp_path):
    feeds = [{"x": np.float32([[1, 2, 3]])}, {"x": np.float32([[1, -3.4e38, -np.inf]])}]
    collected = collect(parse_model(DENSE, w=normal(3, 2)), feeds, tmp_path)
    assert collected.tensors["x"].has_masks
    assert collected.moments["dense"].mean.tolist() == [[1, 2, 3]]


def test_the_smallest_covariances_get_the_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(statistics, "_COVARIANCE_BYTES", 4 * 8 * 8)
    model = parse_model(
        "g (float[8] x) => (float[2] y) { [wide] h = MatMul(x, v)  [narrow] y = MatMul(h, w) }",
        v=normal(8, 3),
        w=normal(3, 2),
    )
    moments = collect(model, [{"x": normal(8)}], tmp_path).moments
    assert moments["wide"].covariance is None
    assert moments["narrow"].covariance.shape == (1, 3, 3)


def test_an_output_may_be_a_constant(tmp_path):
    graph = "g (float[3] x) => (float[2] y, float[3, 2] w) { [dense] y = MatMul(x, w) }"
    collected = collect(parse_model(graph, w=normal(3, 2)), [{"x": normal(3)}], tmp_path)
    assert collected.moments["dense"].rows == 1
