"""Whatever the network, its lowered form is valid and answers like it."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.native_op import Algorithms
from fusewright.optimizer.quantization.plan import BALANCED, FLOAT, STATIC
from tests.graphs import normal, run_model
from tests.optimizer.native.models import run_kernels
from tests.optimizer.native.random_graphs import RandomNetwork
from tests.optimizer.quantization.calibrated import Calibrated


def lowered_with_random_skips(model, network):
    before = ir.to_proto(model)
    skip = [node.name for node in model.graph if network.random.random() < 0.08]
    algorithms = Algorithms(winograd=[node.name for node in model.graph][::2])
    lowered = lower(model, skip, algorithms).model
    onnx.checker.check_model(ir.to_proto(lowered), full_check=True)
    assert ir.to_proto(lowered).graph.output == before.graph.output
    assert ir.to_proto(model) == before
    return lowered


@pytest.mark.parametrize("seed", range(60))
def test_a_float_network_gives_the_same_answers(seed, tmp_path):
    network = RandomNetwork(seed)
    model = network.model(is_dynamic=seed % 2)
    for node in model.graph:
        node.name = node.outputs[0].name
    lowered = lowered_with_random_skips(model, network)

    feed = {"x": normal(*network.images[0].shape)}
    expected = run_model(model, feed, tmp_path, optimize=False)
    for got in (run_kernels(lowered, feed, tmp_path), run_model(lowered, feed, tmp_path)):
        for name, wanted in expected.items():
            tolerance = 2e-4 * max(np.abs(wanted).max(), 1)
            np.testing.assert_allclose(got[name], wanted, atol=tolerance, strict=True)


@pytest.mark.parametrize("seed", range(30))
def test_a_mixed_plan_is_about_as_close_to_the_original_as_before(seed, tmp_path):
    network = RandomNetwork(seed)
    net = Calibrated(network.model(), tmp_path)
    forms = {
        name.removesuffix(".node"): network.pick(
            [FLOAT, STATIC, STATIC, BALANCED if layer.is_pointwise else STATIC]
        )
        for name, layer in net.quantizer.layers.items()
    }
    portable = net.build(forms)
    lowered = lowered_with_random_skips(portable, network)

    expected = net.outputs(net.original, optimize=False)
    before = net.outputs(portable, optimize=False)
    for got in (net.outputs(lowered, ops_library=library_path()), net.outputs(lowered)):
        for name, wanted in expected.items():
            assert (got[name].shape, got[name].dtype) == (wanted.shape, wanted.dtype)
            allowed = 2 * rms(before[name] - wanted) + 0.02 * rms(wanted) + 1e-4
            assert rms(got[name] - wanted) <= allowed, name


def rms(array):
    return np.sqrt(np.mean(np.square(array)))
