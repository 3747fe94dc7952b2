import numpy as np
import onnx
import onnx_ir as ir
import pytest

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.native_op import Algorithms
from tests.graphs import normal, op_types, parse_model, run_model
from tests.optimizer.native.models import run_kernels

FIRST = "y = Gather<axis = 1>(x2, zero)"
LAYERS = [f"{role}{layer}" for layer in (0, 1) for role in "qkvo"]
DENSE, SKIPPING = (Algorithms(int16=LAYERS, skips_padding=skips) for skips in (False, True))


def block(layer, mask):
    return f"""
        n# = LayerNormalization(x#, gain)
        q# = MatMul(n#, wq)  k# = MatMul(n#, wk)  v# = MatMul(n#, wv)
        qh# = Reshape(q#, heads)  kh# = Reshape(k#, heads)  vh# = Reshape(v#, heads)
        qt# = Transpose<perm=[0,2,1,3]>(qh#)
        kt# = Transpose<perm=[0,2,3,1]>(kh#)
        vt# = Transpose<perm=[0,2,1,3]>(vh#)
        a# = MatMul(qt#, kt#)  s# = Add(a#, {mask})  p# = Softmax(s#)  m# = MatMul(p#, vt#)
        j# = Transpose<perm=[0,2,1,3]>(m#)  size# = Shape(n#)  c# = Reshape(j#, size#)
        o# = MatMul(c#, wo)  t# = Tanh(o#)  x{layer + 1} = Add(t#, x#)
    """.replace("#", str(layer))


def encoder(ending=FIRST, second_mask="mask", rank=2, heads=(0, 0, 2, 4), opset=17):
    model = parse_model(
        f"""g (float[B,T,8] x0, float[?,?,?,?] mask) => (float[{",".join("?" * rank)}] y) {{
            other = Neg(mask)  {block(0, "mask")}  {block(1, second_mask)}  {ending}
        }}""",
        opset=opset,
        gain=normal(8),
        zero=np.int64(0),
        last=np.int64(-1),
        heads=np.array(heads),
        **{f"w{role}": normal(8, 8, seed=seed, scale=0.4) for seed, role in enumerate("qkvo")},
    )
    for node in model.graph:
        node.name = node.outputs[0].name
    return model


def feed_of(real, hiding=-3.4e38):
    real = np.array(real, bool)
    mask = np.where(real[:, None, None] if real.ndim == 2 else real[:, None], 0, hiding)
    return {"x0": normal(len(real), real.shape[-1], 8), "mask": mask.astype(np.float32)}


def rows_of_layers(model, feed, folder):
    """How many rows each layer computed."""
    model, layers = model.clone(), {}
    for node in ops.native_nodes(model):
        if node.name in LAYERS:
            model.graph.outputs.append(layers.setdefault(node.name, node.outputs[0]))
    outputs = run_kernels(model, feed, folder)
    return {name: outputs[value.name].size // 8 for name, value in layers.items()}


@pytest.mark.parametrize(
    ("real", "hiding", "rows"),
    [
        ([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1], [1, 0, 0, 0, 0]], -3.4e38, 9),
        ([[1, 1, 0, 0], [1, 1, 1, 0]], -1e4, 5),
        ([[1, 0, 1, 0]], -np.inf, 2),
        ([[0, 0, 1, 1], [0, 1, 1, 1]], -3.4e38, 7),  # The first token is read, though padded.
        ([[0, 0, 0], [1, 0, 0]], -1e4, 4),  # With all keys hidden, all count.
        ([[1, 1, 0]], -5, 3),
        ([[[1, 0, 0], [1, 1, 0], [1, 1, 0]]], -3.4e38, 2),
        ([[1]], -3.4e38, 1),
    ],
)
def test_layers_compute_only_real_tokens_and_answer_alike(real, hiding, rows, tmp_path):
    feed = feed_of(real, hiding)
    dense, packed = (lower(encoder(), algorithms=each).model for each in (DENSE, SKIPPING))
    assert rows_of_layers(packed, feed, tmp_path) == dict.fromkeys(LAYERS, rows)
    for run in (run_kernels, run_model):
        got, wanted = (run(each, feed, tmp_path)["y"] for each in (packed, dense))
        np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize("opset", [17, 21])
def test_the_packed_model_is_valid_and_its_kernels_verify(opset, tmp_path):
    feed = feed_of([[1, 1, 0], [1, 0, 0]])
    built = build_native(encoder(opset=opset), [feed], tmp_path, threads=1, algorithms=SKIPPING)
    assert "NonZero" in op_types(built.model)
    assert [check.passed for check in built.verification.layers] == [True] * 12
    onnx.checker.check_model(ir.to_proto(built.model), full_check=True)


def test_one_mask_may_serve_a_whole_batch(tmp_path):
    feed = feed_of([[1, 1, 0]]) | {"x0": normal(4, 3, 8)}
    dense, packed = (lower(encoder(), algorithms=each).model for each in (DENSE, SKIPPING))
    got, wanted = (run_kernels(each, feed, tmp_path)["y"] for each in (packed, dense))
    np.testing.assert_allclose(got, wanted, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    "seen",
    [
        {"ending": "y = Identity(x2)", "rank": 3},
        {"ending": "y = Gather<axis = 1>(x2, last)"},
        {"ending": "y = ReduceMean<axes = [1], keepdims = 0>(x2)"},
        {"second_mask": "other"},
        {"heads": (0, -1, 1, 4)},
    ],
    ids=["as an output", "last token", "mean", "another mask", "reshaped"],
)
def test_padding_that_an_output_can_see_is_computed(seen, tmp_path):
    model = encoder(**seen)
    feed = feed_of([[1, 1, 0, 0] * (2 if "heads" in seen else 1)], -1e4)
    feed["x0"] = feed["x0"][:, :4]
    dense, packed = (lower(model, algorithms=each).model for each in (DENSE, SKIPPING))
    np.testing.assert_array_equal(*(run_kernels(m, feed, tmp_path)["y"] for m in (packed, dense)))
