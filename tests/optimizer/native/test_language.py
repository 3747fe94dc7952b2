"""The ops for language models: what they take in, that they answer alike, and what they refuse."""

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from tests.graphs import normal, op_types, run_model
from tests.optimizer.native.decoders import (
    DEPTH,
    HEADS,
    NORM,
    SHARED,
    WIDTH,
    Blocks,
    angles,
    attention,
    blockwise_decoder,
    cache_feed,
    decoder_feed,
    rms_norm,
    runtime_model,
    with_cache,
)
from tests.optimizer.native.lowering import lower_and_compare
from tests.optimizer.native.models import run_kernels

ROWS = {"x": normal(2, 7, DEPTH)}
PACKED = (HEADS + 2 * SHARED) * WIDTH
# The runtime rounds the input to the same levels, but for the odd tie.
CLOSE = 0.05


def kernels(lowering):
    return [node.metadata_props[ops.FUSED_OPS_KEY] for node in ops.native_nodes(lowering.model)]


def rows_model(body, blocks, outputs="float[B, S, ?] y", opset=21, **weights):
    graph = f"g (float[B, S, {DEPTH}] x) => ({outputs}) {{ {body} }}"
    return runtime_model(graph, opset, **blocks.weights, **weights)


def assert_as_defined(model, feed, folder):
    expected = run_model(model, feed, folder, optimize=False)
    for name, got in run_kernels(model, feed, folder).items():
        np.testing.assert_allclose(got, expected[name], atol=1e-4, strict=True)


@pytest.mark.parametrize(("tokens", "past"), [(1, 70), (19, 0)])
def test_a_decoder_layer_is_five_kernels(tokens, past, tmp_path):
    lowering = lower_and_compare(blockwise_decoder(), decoder_feed(tokens, past), tmp_path, 0.1)
    assert kernels(lowering) == [
        "RMSNorm+MatMul+MatMul+MatMul",
        "GroupQueryAttention",
        "MatMul+Add",
        "RMSNorm+MatMul+MatMul+Sigmoid+Mul+Mul",
        "MatMul+Add",
        "RMSNorm+MatMul",
    ]
    assert not {"Split", "Concat", "Sqrt"} & {*op_types(lowering.model)}


def test_every_kernel_of_a_decoder_is_verified(instruction_set, tmp_path):
    built = build_native(
        blockwise_decoder(), [decoder_feed(1, 9), decoder_feed(14, 0)], tmp_path, 1
    )
    assert [check.passed for check in built.verification.layers] == [True] * 6


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize(
    "form",
    [
        {"bits": 4, "block": 16, "zeros": True},
        {"bits": 4, "block": 128, "bias": True},
        {"bits": 8, "block": 64, "zeros": True, "bias": True},
    ],
)
def test_the_forms_that_uploads_hold(form, opset, tmp_path):
    blocks = Blocks()
    body = f"{blocks('p', 'x', 40, **form)}  {blocks('y', 'p', 19, depth=40, **form)}"
    lowering = lower_and_compare(rows_model(body, blocks, opset=opset), ROWS, tmp_path, 0.1)
    assert kernels(lowering) == ["MatMul", "MatMul"]
    for shape in [(1, 1), (2, 0)]:
        assert_as_defined(lowering.model, {"x": normal(*shape, DEPTH)}, tmp_path)


@pytest.mark.parametrize(
    ("activation", "fused"),
    [
        ('Gelu<approximate = "tanh">', "MatMul+MatMul+Gelu+Mul"),
        ("Swish<alpha = 1.7>", "MatMul+MatMul+Swish+Mul"),
        ("Gelu", "MatMul+MatMul"),
    ],
)
def test_other_gates(activation, fused, tmp_path):
    blocks = Blocks()
    body = f"{blocks('u', 'x', 24)} {blocks('g', 'x', 24, 4)} a = {activation}(g) y = Mul(u, a)"
    lowering = lower_and_compare(rows_model(body, blocks, opset=24), ROWS, tmp_path, CLOSE)
    assert kernels(lowering) == [fused]


@pytest.mark.parametrize("shape", [(), (7, 1), (3, 1, 1, 24)])
def test_a_residual_broadcasts(shape, tmp_path):
    blocks = Blocks()
    output = f"float[{', '.join('?' * max(len(shape), 3))}] y"
    body = f"{blocks('p', 'x', 24)} y = Add(r, p)"
    model = rows_model(
        body, blocks, output, r=normal(1)[0] + np.ones(shape).cumsum().reshape(shape)
    )
    assert kernels(lower_and_compare(model, ROWS, tmp_path, CLOSE)) == ["MatMul+Add"]


@pytest.mark.parametrize(
    "norm",
    [
        rms_norm("n", "x"),
        "n = RMSNormalization(x, gain)",
        """s = Mul(x, x)  m = ReduceMean(s, last)  e = Add(epsilon, m)  r = Sqrt(e)
        i = Reciprocal(r)  u = Mul(i, x)  n = Mul(gain, u)""",
    ],
)
def test_a_norm_that_others_read_is_a_kernel_of_its_own(norm, tmp_path):
    blocks = Blocks()
    body = f"{norm} {blocks('y', 'n', 24)}"
    model = rows_model(body, blocks, "float[B, S, ?] y, float[B, S, ?] n", 23, **NORM)
    assert kernels(lower_and_compare(model, ROWS, tmp_path, CLOSE)) == ["RMSNorm", "MatMul"]


def test_a_mean_along_another_axis_is_no_norm():
    blocks = Blocks()
    model = rows_model(
        f"{rms_norm('n', 'x')} {blocks('y', 'n', 24)}", blocks, **NORM | {"last": [1]}
    )
    assert kernels(lower(model)) == ["MatMul"]


@pytest.mark.parametrize("name", ["q", "v", "gate", "up", "mixed"])
def test_a_node_that_is_ruled_out_leaves_its_siblings_on_the_kernels(name, tmp_path):
    skip = [f"{name}.node"]
    lowering = lower_and_compare(blockwise_decoder(), decoder_feed(3, 2), tmp_path, 0.1, skip)
    assert [node.name for node in lowering.model.graph if node.domain == "com.microsoft"] == skip
    assert [each.node for each in lowering.declined] == skip


@pytest.mark.parametrize(
    ("form", "reason"), [({"accuracy_level": 0}, "input in float"), ({"bits": 2}, "4 or 8 bits")]
)
def test_products_that_stay_with_the_runtime(form, reason):
    blocks = Blocks()
    lowering = lower(rows_model(blocks("y", "x", 24, **form), blocks))
    assert not lowering.layers
    assert reason in lowering.declined[0].reason


def attention_model(opset=21, **attributes):
    """A product beside it, since nothing is lowered without a layer."""
    blocks = Blocks()
    body = f"{attention('y', 'x, , ', **attributes)} {blocks('z', 'y', 8)}"
    ends = (f"float[B, S, {PACKED}] x", f"float[B, S, {DEPTH}] y, float[B, S, 8] z")
    return with_cache(*ends, body, opset, **blocks.weights, **angles())


def attended(model, feed, folder):
    lowering = lower(model)
    assert "GroupQueryAttention" in kernels(lowering)
    assert_as_defined(lowering.model, feed, folder)
    return run_kernels(lowering.model, feed, folder), run_model(model, feed, folder)


@pytest.mark.parametrize(
    ("tokens", "lengths", "slots", "form"),
    [
        (1, [9, 4], 8, {}),
        (5, [9], 4, {"rotary_interleaved": 1, "opset": 13}),
        (5, [9], 20, {"rotates": False, "scale": 0.4}),
        (1, [9], 8, {"local_window_size": 3}),
        (9, [9], 0, {"local_window_size": 3}),
        (6, [6, 2], 0, {}),
    ],
)
def test_attention_answers_like_the_runtimes(tokens, lengths, slots, form, tmp_path):
    feed = {"x": normal(len(lengths), tokens, PACKED), **cache_feed(lengths, slots)}
    got, expected = attended(attention_model(**form), feed, tmp_path)
    for index, length in enumerate(lengths):  # What padding gives is not defined.
        for name in ("y", "present_key", "present_value"):
            real = np.s_[index, ..., :length, :]
            assert got[name].shape == expected[name].shape
            np.testing.assert_allclose(got[name][real], expected[name][real], atol=1e-5)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_a_rotation_may_cover_only_part_of_a_head(interleaved, tmp_path):
    model = lower(attention_model(rotary_interleaved=interleaved)).model
    for name, table in angles().items():
        value = model.graph.initializers[name]
        value.const_value, value.shape = ir.tensor(table[:, :3].astype(np.float32)), None
    assert_as_defined(model, {"x": normal(1, 3, PACKED), **cache_feed([7], 4)}, tmp_path)


def test_attention_appends_in_place(tmp_path):
    model, options = lower(attention_model()).model, ort.SessionOptions()
    options.register_custom_ops_library(str(library_path()))
    session = ort.InferenceSession(save_model(model, tmp_path / "m.onnx"), options)
    feed = {"x": normal(1, 2, PACKED), **cache_feed([6], 12)}
    expected, before = session.run(["y", "present_key"], feed), feed["past_key"].copy()

    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_ortvalue_input(name, value := ort.OrtValue.ortvalue_from_numpy(array))
        if name.startswith("past"):
            binding.bind_ortvalue_output(name.replace("past", "present"), value)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[-1], expected[0])
    np.testing.assert_array_equal(feed["past_key"][:, :, :6], expected[1][:, :, :6])
    np.testing.assert_array_equal(feed["past_key"][:, :, 6:], before[:, :, 6:])


def test_attention_with_capped_scores_stays_with_the_runtime():
    assert "softcap" in lower(attention_model(softcap=30.0)).declined[0].reason


@pytest.mark.parametrize(
    ("attributes", "is_declined"),
    [({"causal": 1}, False), ({"softcap": 0.0}, False), ({"causal": 0}, True), ({"new": 0}, True)],
)
def test_only_attributes_that_are_known_to_change_nothing_are_passed_over(attributes, is_declined):
    assert bool(lower(attention_model(**attributes)).declined) == is_declined


@pytest.mark.parametrize(
    ("lengths", "slots", "problem"), [([9], 3, "does not fit"), ([81], 80, "table of angles")]
)
def test_lengths_beyond_the_cache_or_the_angles_are_refused(lengths, slots, problem, tmp_path):
    feed = {"x": normal(1, 1, PACKED), **cache_feed(lengths, slots)}
    with pytest.raises(RuntimeRefusalError, match=problem):
        run_kernels(lower(attention_model()).model, feed, tmp_path)


@pytest.mark.parametrize(
    ("op", "name", "value", "problem"),
    [
        ("BlockMatMul", "bits", [5], "4 or 8"),
        ("BlockMatMul", "depth", 640, "do not fit attribute 'depth'"),
        ("BlockProjections", "bits", [8, 4], "must hold 3 values"),
        ("BlockProjections", "epsilon", 0.0, "positive"),
        ("BlockGated", "gate", [1.0], "2 finite values"),
        ("CachedAttention", "shared_heads", 3, "must divide"),
        ("CachedAttention", "window", 0, "outside"),
    ],
)
def test_bad_attributes_are_refused(op, name, value, problem, tmp_path):
    model = lower(blockwise_decoder()).model
    node = next(node for node in ops.native_nodes(model) if ops.base_op(node) == op)
    [node.attributes[name]] = ir.convenience.convert_attributes({name: value})
    with pytest.raises(RuntimeRefusalError, match=problem):
        run_kernels(model, decoder_feed(1, 2), tmp_path)
