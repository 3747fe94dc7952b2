"""Random chains of the blocks that have integer forms, with a random part of them in float."""

import random

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.gated_channels import plan_channels
from fusewright.optimizer.quantization.plan import FLOAT
from tests.graphs import normal, parse_model
from tests.optimizer.quantization.calibrated import Calibrated

GATES = ("$a = HardSwish($c)", "$s = Sigmoid($c)  $a = Mul($c, $s)", "$a = LeakyRelu($c)")
# From x to y. Names with a $ are a block's own.
BLOCKS = (
    "$c = Conv(<x>, uneven)  <gate>  <y> = Conv<group = 16>($a, undoing)",
    "$c = Conv(<x>, uneven)  <gate>  $d = Conv<group = 16>($a, undoing)  <y> = Add($d, $a)",
    "$c = ConvTranspose<strides = <twos>, pads = <pads>>(<x>, wide)  <gate>  <y> = Conv($a, w)",
    "$c = ConvTranspose<strides = <twos>, group = 4>(<x>, grouped)  <y> = Relu($c)",
    "$c = ConvTranspose<pads = <pads>>(<x>, wide)  $d = Conv(<x>, w)  <y> = Mul($c, two)",
    "$c = Conv(<x>, w)  <gate>  $b = Add($a, <x>)  <y> = Div($b, two)",
    "$c = Conv(<x>, w)  $g = HardSigmoid($c)  <y> = Mul($g, <x>)",
    """$m = ReduceMean<axes = <axes>>(<x>)  $c = Conv($m, w)  <gate>  $e = Conv($a, w)
    $g = HardSigmoid($e)  $p = Mul(<x>, $g)  <y> = Conv($p, w)""",
)


def random_run(seed, folder):
    """The calibrated network, and its portable model."""
    draw, rank = random.Random(seed), 1 + (seed % 3 > 0)
    lines = ["v0 = Conv(x, w)"]
    for index in range(3):
        parts = {"gate": draw.choice(GATES), "x": f"v{index}", "y": f"v{index + 1}"}
        parts |= {"twos": [2] * rank, "pads": [1] * 2 * rank, "axes": [2, 3][:rank]}
        line = draw.choice(BLOCKS)
        for name, text in parts.items():
            line = line.replace(f"<{name}>", str(text))
        lines.append(line.replace("$", f"b{index}"))
    one, sizes = [1] * rank, np.geomspace(0.2, 8, 16).reshape(16, 1, *[1] * rank)
    model = parse_model(
        f"g (float{[1, 16, *[6] * rank]} x) => (float[{', '.join('?' * (rank + 2))}] v3)"
        f"{{ {'  '.join(lines)} }}",
        w=normal(16, 16, *one, scale=0.25),
        uneven=normal(16, 16, *one, seed=1, scale=0.25) * sizes,
        undoing=1 / sizes,
        wide=normal(16, 16, *[3] * rank, scale=0.15),
        grouped=normal(16, 4, *[2] * rank, scale=0.5),
        two=2.0,
    )
    ir.passes.common.RemoveUnusedNodesPass()(model)
    net = Calibrated(model, folder, np.tanh)
    quantizer, plan = net.quantizer, net.plan()
    channels = plan_channels(quantizer.layers, quantizer.statistics.tensors, plan, quantizer.rules)
    plan = plan.model_copy(update={"integer_gates": True, "channels": channels})
    held = [name for name in plan.layers if draw.random() < 0.25]
    return net, quantizer.build(plan.with_layers(dict.fromkeys(held, FLOAT)))


@pytest.mark.parametrize("seed", range(8))
def test_both_models_answer_like_the_original(tmp_path, seed):
    net, portable = random_run(seed, tmp_path)
    native = lower(portable).model
    for model in (portable, native):
        onnx.checker.check_model(ir.to_proto(model), full_check=True)
        assert net.sqnr(model) > 12
    want, got = (net.outputs(native, **how)["v3"] for how in ({}, {"ops_library": library_path()}))
    assert np.square(got - want).sum() < 1e-3 * np.square(want).sum()
