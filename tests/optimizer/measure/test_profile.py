from types import SimpleNamespace

import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.layers import find_layers
from fusewright.optimizer.measure import profile
from fusewright.optimizer.measure.profile import Profiler, owners_of
from fusewright.optimizer.runtimes.session import KernelCall
from tests.graphs import normal, parse_model

NETWORK = """
g (float[1, 8, 6, 6] x) => (float[1, 4] y) {
    [conv] a = Conv(x, w)  [relu] b = Relu(a)
    [conv2] c = Conv(b, w)
    [conv_pool] d = GlobalMaxPool(c)  [flatten] e = Flatten(d)
    [head] y = Gemm(e, v)
}
"""


@pytest.fixture
def model():
    return parse_model(NETWORK, w=normal(8, 8, 1, 1), v=normal(8, 4))


def test_the_runtimes_kernels_are_traced_back_to_every_layer(model, tmp_path):
    feeds = [{"x": normal(1, 8, 6, 6)}]
    profiler = Profiler(owners_of(model, find_layers(model)), feeds, 1, tmp_path)
    times = profiler.compare([save_model(model, tmp_path / "model.onnx")])[0]
    assert times.keys() == {"conv", "conv2", "head"}
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_times_add_up_by_layer_average_over_feeds_and_ignore_a_hiccup(model, tmp_path, monkeypatch):
    kernels = {
        "InsertedPrecisionFreeCast_b_nchwc": 1,
        "conv/quantize": 2,
        "fused conv2": 4,
        "conv_pool": 8,
        "Reorder": 16,
    }
    calls = []

    def run(feed):
        slowdown = 1 if calls else 100
        number, factor = len(calls) // len(kernels), feed["size"] * slowdown
        calls.extend(KernelCall(k, "Op", ms * factor, run=number) for k, ms in kernels.items())

    fake = SimpleNamespace(run=run, kernel_calls=lambda: calls)
    monkeypatch.setattr(profile.CPU, "open", lambda path, **options: fake)
    feeds = [{"size": 1}, {"size": 3}]
    profiler = Profiler(owners_of(model, find_layers(model)), feeds, 1, tmp_path)
    assert profiler.compare([tmp_path])[0] == {"conv": 6, "conv2": 8}
