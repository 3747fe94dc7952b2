"""Whatever the network and the plan, the writer keeps to what the target's checker demands."""

import pytest

from fusewright.optimizer.quantization.plan import FLOAT, STATIC
from fusewright.optimizer.targets.catalogue import TARGETS
from tests.optimizer.native.random_graphs import RandomNetwork
from tests.optimizer.quantization.calibrated import Calibrated


@pytest.mark.parametrize("name", ["arm64", "openvino", "tensorrt"])
@pytest.mark.parametrize("seed", range(20))
def test_a_mixed_plan_passes_its_targets_checks(name, seed, tmp_path):
    target, network = TARGETS[name], RandomNetwork(seed)
    net = Calibrated(network.model(), tmp_path, rules=target.rules)
    layers = [layer.removesuffix(".node") for layer in net.quantizer.layers]
    others = [node.name.removesuffix(".node") for node in net.model.graph]
    model = net.build(
        {layer: network.pick([FLOAT, STATIC, STATIC, STATIC]) for layer in layers},
        [node for node in others if network.random.random() < 0.1],
    )
    assert target.violations(model, net.model) == target.obstacles(net.model)
