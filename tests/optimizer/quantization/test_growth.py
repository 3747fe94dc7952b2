"""What grows with a dynamic axis stays in float32, and nothing else pays for that."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from fusewright.optimizer import artifacts
from fusewright.optimizer.graph.float16 import typed_copy
from fusewright.optimizer.quantization.growth import Growth, counting_inputs
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal, parse_model
from tests.optimizer.targets.networks import run_job

CONSTANTS = {
    "zero": 0,
    "one": 1,
    "time": [1],
    "last": [-1],
    "both": [1, 2],
    "two": 2.0,
    "epsilon": 1e-3,
    "huge": 3e38,
}
LENGTH = "shape = Shape(x)  n = Gather(shape, one)  length = Cast<to = 1>(n)"
POSITIONS = "shape = Shape(x)  n = Gather(shape, one)  r = Range(zero, n, one)  p = Cast<to = 1>(r)"
SCORES = "t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)"


def grown(body, inputs="float[B, T, 8] x", opset=17):
    graph = f"g ({inputs}) => (float[B, T, 8] unused) {{ {body}  unused = Identity(x) }}"
    model = typed_copy(parse_model(graph, opset=opset, w=normal(8, 8), **CONSTANTS))
    return Growth(model), {node.outputs[0].name: node for node in model.graph}


@pytest.mark.parametrize(
    ("body", "degree"),
    [
        ("y = ReduceSum(x, time)", 1),
        ("y = ReduceSum(x, last)", 0),
        ("y = ReduceSum(x)", 2),
        ("y = CumSum(x, one)", 1),
        ("y = ReduceL1<axes = [1]>(x)", 1),
        ("y = ReduceL2<axes = [-2]>(x)", 0.5),
        ("y = ReduceMax<axes = [1]>(x)", 0),
        ("y = ReduceMean<axes = [1]>(x)", 0),
        ("q = ReduceSumSquare<axes = [1]>(x)  y = Sqrt(q)", 0.5),
        ("e = Exp(x)  s = ReduceSum(e, time)  y = Div(e, s)", -1),
        ("e = Exp(x)  s = ReduceSum(e, time)  y = Log(s)", 0),
        ("t = Transpose<perm = [0, 2, 1]>(x)  y = MatMul(t, x)", 1),
        ("f = Flatten<axis = 2>(x)  y = Gemm<transA = 1>(f, f)", 2),
        ('y = Einsum<equation = "btd, bte -> bde">(x, x)', 1),
        ('y = Einsum<equation = "...td,...te">(x, x)', 1),
        ('y = Einsum<equation = "btd,bsd->bts">(x, x)', 0),
        ("t = Transpose<perm = [0, 2, 1]>(x)  y = Conv(t, t)", 1),
        ("u = Unsqueeze(x, last)  y = DFT<axis = 1>(u)", 1),
        ('i = Cast<to = 7>(x)  y = ScatterElements<axis = 1, reduction = "add">(x, i, x)', 1),
        (f"{POSITIONS}  y = Mul(p, two)", 1),
        (f"{POSITIONS}  y = Sin(p)", 0),
        (f"{POSITIONS}  y = Gather(w, r)", 0),
        (f"{LENGTH}  y = Mul(x, length)", 1),
        ("s = Shape(x)  n = Gather(s, last)  y = Cast<to = 1>(n)", 0),
        ("s = Shape(x)  y = Reshape(x, s)", 0),
        ("n = Size(x)  y = Cast<to = 1>(n)", 2),
        ("i = ArgMax<axis = 1>(x)  y = Cast<to = 1>(i)", 1),
        (f"{LENGTH}  s = ReduceSum(x, time)  y = Div(s, length)", 0),
        (f"{LENGTH}  s = ReduceSum(x, time)  r = Reciprocal(length)  y = Mul(s, r)", 0),
        (f"{LENGTH}  s = ReduceSum(x, time)  r = Sqrt(length)  y = Div(s, r)", 0.5),
        (f"{LENGTH}  s = Div(x, length)  e = Exp(s)  y = ReduceSum(e, time)", 1),
        (f"{LENGTH}  {SCORES}  f = Flatten(s)  z = ReduceSum(f, last)  y = Div(z, length)", 1),
        ("s = ReduceSum(x, time)  c = Clip(s, epsilon, huge)  y = Div(s, c)", 0),
        ("s = ReduceSum(x, time)  y = Clip(s, epsilon, two)", 0),
        ("s = ReduceSum(x, time)  m = MatMul(s, w)  r = Relu(m)  y = Add(r, x)", 1),
        ("s = ReduceSum(x, time)  y = Pow(s, two)", 2),
        ("s = ReduceSum(x, time)  l = ReduceL2<axes = [-1]>(s)  y = Div(s, l)", 0),
        (f"{SCORES}  p = Softmax(s)  y = MatMul(p, x)", 0),
        (f"{SCORES}  p = Sigmoid(s)  y = MatMul(p, x)", 1),
        (f"{SCORES}  p = Softmax<axis = 1>(s)  y = MatMul(p, x)", 1),
        (f"{SCORES}  p = Softmax(s)  y = ReduceSum(p, time)", 1),
        (f"{SCORES}  p = Softmax(s)  f = Flatten(p)  y = ReduceSum(f, last)", 2),
        (f'{SCORES}  p = Softmax(s)  y = Einsum<equation = "bts,bsd->btd">(p, x)', 0),
        ("p = Softmax<axis = 1>(x)  t = Transpose<perm = [0, 2, 1]>(p)  y = MatMul(t, x)", 0),
        (
            """m = ReduceMax<axes = [2], keepdims = 0>(x)  p = Softmax(m)  u = Unsqueeze(p, last)
               weighted = Mul(u, x)  y = ReduceSum(weighted, time)""",
            0,
        ),
        (
            """c = Less(two, huge)
               y = If(c)<then_branch = a() => (float[?,?,?] u) { u = CumSum(x, one) },
                         else_branch = b() => (float[?,?,?] v) { v = Neg(x) }>""",
            1,
        ),
        *(
            (
                f"""start = ReduceMax<axes = [1], keepdims = 0>(x)
                    y = Scan<num_scan_inputs = 1, scan_input_axes = [1],
                        body = b(float[?,8] h, float[?,8] row) => (float[?,8] next) {{
                            total = Add(h, row)  next = {op}(total) }}>(start, x)""",
                degree,
            )
            for op, degree in (("Relu", 1), ("Tanh", 0))
        ),
    ],
)
def test_degrees(body, degree):
    growth, nodes = grown(body)
    assert growth.degree(nodes["y"].outputs[0]) == degree


def test_nothing_grows_along_fixed_axes():
    body = f"{SCORES}  p = Softmax(s)  c = CumSum(p, one)  y = ReduceSum(c, both)"
    growth, nodes = grown(body, "float[B, 5, 8] x")
    assert not any(map(growth.needs_float32, nodes.values()))


def test_attention_keeps_its_products_in_float16():
    growth, nodes = grown(f"{SCORES}  p = Softmax(s)  m = MatMul(p, x)  y = MatMul(m, w)")
    assert [name for name, node in nodes.items() if growth.needs_float32(node)] == ["p"]


def test_positions_and_lengths_are_told_from_other_integers():
    model = parse_model(
        """g (int64[B, T] positions, int32[B] lengths, int64[B, T] mask, int64[B, 9] features,
              int32[B, 1, H, W] pixels) => (int32[B] y) { y = Identity(lengths) }"""
    )
    peaks = {"positions": 63, "lengths": 64, "mask": 1, "features": 7, "pixels": 255}
    assert [value.name for value in counting_inputs(model, peaks)] == ["positions", "lengths"]


def in_real_float16(folder, feed, name="out"):
    """ONNX Runtime would compute most float16 nodes in float32."""
    model = ir.to_proto(ir.load(folder / name / artifacts.MODEL))
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, feed)[0]


def assert_holds_on(feed, folder, report):
    expected = Session(folder / "source.onnx").run(feed)["y"]
    tolerance = 0.02 * np.abs(expected).max()
    np.testing.assert_allclose(in_real_float16(folder, feed), expected, atol=tolerance)
    assert report.summary.size_ratio < 0.58
    assert not any("overflow" in warning for warning in report.warnings)


def between_layers(body):
    """From `h`, which is positive and near 30, to `g`."""
    return parse_model(
        f"""g (float[1, T, 64] x) => (float[1, ?, 64] y) {{
            a = MatMul(x, w0)  h = Relu(a)  {body}
            b = MatMul(g, w1)  c = Relu(b)  y = MatMul(c, w2)
        }}""",
        w0=normal(64, 64, scale=8),
        **{f"w{index}": normal(64, 64, seed=index, scale=0.1) for index in (1, 2)},
        small=0.01,
        **CONSTANTS,
    )


LINEAR_ATTENTION = """q = Mul(h, small)  k = Transpose<perm = [0, 2, 1]>(q)  kv = MatMul(k, h)
    mixed = MatMul(q, kv)  keys = ReduceSum(k, last)  total = MatMul(q, keys)
    safe = Add(total, epsilon)  g = Div(mixed, safe)"""
SHORT, LONG = {"x": normal(24, 1, 8, 64)}, {"x": normal(1, 8192, 64)}


@pytest.mark.parametrize(
    "body",
    [
        LINEAR_ATTENTION,
        "g = ReduceSum(h, time)",
        "g = CumSum(h, one)",
        "g = ReduceMean<axes = [1]>(h)",
        f"{POSITIONS}  u = Unsqueeze(p, last)  g = Mul(h, u)",
    ],
    ids=["linear attention", "sum", "running sum", "mean", "positions"],
)
def test_a_job_holds_at_a_thousand_times_the_sampled_length(body, tmp_path):
    report = run_job(tmp_path, between_layers(body), SHORT, precision="fp16")
    assert_holds_on(LONG, tmp_path, report)


def test_a_job_holds_on_far_larger_images(tmp_path):
    model = parse_model(
        """g (float[1, 32, H, W] x) => (float[1, 32, 1, 1] y) {
            a = Conv(x, w0)  n = InstanceNormalization(a, gain, gain)  r = Relu(n)
            s = ReduceSum(r, space)  y = Conv(s, w1)
        }""",
        w0=normal(128, 32, 1, 1),
        w1=normal(32, 128, 1, 1),
        gain=np.full(128, 5.0),
        space=[2, 3],
    )
    report = run_job(tmp_path, model, {"x": normal(24, 1, 32, 4, 4)}, precision="fp16")
    assert_holds_on({"x": normal(1, 32, 128, 128)}, tmp_path, report)
    assert any("only to store their weights" in note for note in report.notes)


def test_a_plan_that_overflows_is_rebuilt_with_a_warning_that_names_the_length(tmp_path):
    model = between_layers(LINEAR_ATTENTION)
    run_job(tmp_path, model, SHORT, precision="fp16")
    path = tmp_path / "out" / artifacts.PLAN
    assert not any("overflow" in w for w in run_job(tmp_path, model, SHORT, "same", path).warnings)

    plan = json.loads(path.read_text())
    plan["portable"]["float_nodes"] = []
    path.write_text(json.dumps(plan))
    [warning] = [
        w for w in run_job(tmp_path, model, SHORT, "old", path).warnings if "overflow" in w
    ]
    length = int(warning.partition("about ")[2].partition(" along axis 1 of 'x'")[0])
    safe, long = (
        in_real_float16(tmp_path, {"x": normal(1, n, 64)}, "old") for n in (length // 2, 8 * length)
    )
    assert np.isfinite(safe).all() and not np.isfinite(long).all()
