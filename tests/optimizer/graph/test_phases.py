import random

import numpy as np
import pytest

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.phases import Phases, spell_out_pads, why_no_phases
from tests.graphs import normal, op_types, parse_model, run_model


def transposed(kernel, attributes, groups=1, sizes=None):
    shape = ", ".join(map(str, sizes or "?" * len(kernel)))
    return parse_model(
        f"g (float[N, {2 * groups}, {shape}] x) => (float[N, ?, {', '.join('?' * len(kernel))}] y)"
        f"{{ y = ConvTranspose<group = {groups}, {attributes}>(x, w, b) }}",
        w=normal(2 * groups, 3, *kernel),
        b=normal(3 * groups),
    )


def assert_same_as_a_conv(model, sizes, folder):
    node, editor = model.graph[0], Editor(model)
    weights, bias = (value.const_value.numpy() for value in node.inputs[1:])
    feed = {"x": normal(2, len(weights), *sizes)}
    want = run_model(model, feed, folder)["y"]
    spell_out_pads(node)
    assert why_no_phases(node, weights.shape) is None
    phases = Phases.of(node, weights.shape)
    node.replace_input_with(1, editor.constant(phases.weights(weights), "w"))
    node.replace_input_with(2, editor.constant(phases.bias(bias), "b"))
    phases.rewrite(editor, node, node.outputs[0])
    assert op_types(model)[0] == "Conv"
    np.testing.assert_allclose(run_model(model, feed, folder)["y"], want, atol=1e-4, strict=True)
    return want.shape


@pytest.mark.parametrize("seed", range(60))
def test_any_geometry_with_dynamic_sizes(tmp_path, seed):
    draw, rank = random.Random(seed).randint, 1 + seed % 3
    kernel, strides, dilations = ([draw(1, top) for _ in range(rank)] for top in (5, 4, 2))
    pads, extra = [draw(0, 3) for _ in range(2 * rank)], [draw(0, s - 1) for s in strides]
    attributes = f"{strides = }, {dilations = }, {pads = }, output_padding = {extra}"
    model = transposed(kernel, attributes, groups=draw(1, 2))
    assert_same_as_a_conv(model, [draw(7, 9) for _ in range(rank)], tmp_path)


@pytest.mark.parametrize(
    "padding",
    [
        'auto_pad = "SAME_UPPER"',
        'auto_pad = "SAME_LOWER"',
        'auto_pad = "SAME_LOWER", output_padding = [1, 0]',
        'auto_pad = "VALID"',
        "output_shape = [10, 12]",
        'output_shape = [10, 12], auto_pad = "SAME_UPPER"',
    ],
)
def test_implied_pads(tmp_path, padding):
    model = transposed([3, 4], f"strides = [2, 3], {padding}", sizes=[5, 4])
    assert_same_as_a_conv(model, [5, 4], tmp_path)


def test_an_empty_batch_as_a_mask_head_gets_it(tmp_path):
    model = transposed([2, 2], "strides = [2, 2]")
    shape = assert_same_as_a_conv(model, [5, 4], tmp_path)
    assert run_model(model, {"x": normal(0, 2, 5, 4)}, tmp_path)["y"].shape == (0, *shape[1:])


@pytest.mark.parametrize(
    ("padding", "reason"),
    [("output_shape = [9]", "fixed pads"), ('auto_pad = "SAME_UPPER"', "negative")],
)
def test_pads_that_cannot_be_spelled_out_are_declined(padding, reason):
    node = transposed([1], f"strides = [2], {padding}").graph[0]
    spell_out_pads(node)
    assert reason in why_no_phases(node, (2, 3, 1))
