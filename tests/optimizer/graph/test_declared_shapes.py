import numpy as np
import onnx
import onnx_ir as ir

from fusewright.optimizer.fusion.fuse import fuse
from fusewright.optimizer.graph.declared_shapes import with_declared_shapes
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.intake.model import load_model
from tests.graphs import normal, parse_model, run_model


def shapes_in(model):
    """A name that was made up reads as "?"."""
    values = (x for g in model.graphs() for x in (*g.inputs, *(y for n in g for y in n.outputs)))
    return {
        value.name: value.shape
        and [
            x if isinstance(x, int) else "?" if x.value[0] == "d" else x.value for x in value.shape
        ]
        for value in values
    }


def declared(graph, feed, folder, **weights):
    model = parse_model(graph, **weights)
    copy = with_declared_shapes(model)
    onnx.shape_inference.infer_shapes(ir.to_proto(copy), strict_mode=True)
    np.testing.assert_equal(run_model(copy, feed, folder), run_model(model, feed, folder))
    return shapes_in(copy)


def test_an_if_has_the_sizes_that_its_branches_share(tmp_path):
    shapes = declared(
        """g (float[N, 4] x, bool c) => (float[N, W] y) {
            z = If<
                then_branch = a () => (float[] r) { t = Tanh(x)  r = Concat<axis = 1>(t, t) },
                else_branch = b () => (float[] s) { s = Neg(x) }>(c)
            y = Relu(z)
        }""",
        {"x": normal(3, 4), "c": np.array(True)},
        tmp_path,
    )
    assert [shapes[name] for name in "trsz"] == [["N", 4], ["N", 8], ["N", 4], ["N", "?"]]


def test_what_grows_in_a_loop_has_no_size(tmp_path):
    shapes = declared(
        """g (float[2, 4] x) => (float[A, 4] y, float[B, 2, 4] z) {
            grown, all = Loop<body = b (int64 i, bool go, float[] v) =>
                    (bool on, float[] more, float[] each) {
                on = Identity(go)  t = Tanh(v)  more = Concat<axis = 0>(t, x)  each = Neg(x)
            }>(three, yes, x)
            y = Relu(grown)  z = Relu(all)
        }""",
        {"x": normal(2, 4)},
        tmp_path,
        three=np.int64(3),
        yes=np.array(True),
    )
    assert [shapes[name] for name in ("v", "t", "grown")] == [["?", 4]] * 3
    assert shapes["all"] == ["?", 2, 4]


def test_a_scan_loses_and_gains_the_axes_that_it_names(tmp_path):
    shapes = declared(
        """g (float[3, T, 4] x, float[3, 4] start) => (float[3, 4] last, float[3, 4, T] y) {
            last, all = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
                body = b (float[] sum, float[] row) => (float[] next, float[] each) {
                    next = Add(sum, row)  each = Neg(next) }>(start, x)
            y = Relu(all)
        }""",
        {"x": normal(3, 5, 4), "start": normal(3, 4)},
        tmp_path,
    )
    assert (shapes["row"], shapes["all"]) == ([3, 4], [3, 4, "?"])


def test_an_exporters_computed_shapes_are_followed(tmp_path):
    shapes = declared(
        """g (float[N, 8] x, int64[3] size) => (float[N, 1, 8] y, float[A, B, C] z) {
            axes = Constant<value = int64[1] {1}>()  u = Unsqueeze(x, axes)  y = Neg(u)
            grid = Reshape(x, size)  z = Neg(grid)
        }""",
        {"x": normal(2, 8), "size": np.array([2, 2, 4])},
        tmp_path,
    )
    assert (shapes["u"], shapes["grid"]) == (["N", 1, 8], ["?"] * 3)


def test_old_comparisons_and_filled_tensors_have_ranks(tmp_path):
    shapes = declared(
        """g (float[N, 8] x) => (float[N, 8] y) {
            size = Shape(x)  zeros = ConstantOfShape(size)  is_high = GreaterOrEqual(x, zeros)
            y = Where(is_high, x, zeros)
        }""",
        {"x": normal(2, 8)},
        tmp_path,
        opset=15,
    )
    assert shapes["zeros"] == ["N", 8] and len(shapes["is_high"]) == 2


def test_axes_without_a_name_get_one_each():
    graph = "g (float[?, 4] a, float[?, 4] b) => (float[?, 4] y) { t = Neg(a)  y = Add(t, b) }"
    graph = with_declared_shapes(parse_model(graph)).graph
    a, b, t, y = (x.shape[0].value for x in (*graph.inputs, graph[0].outputs[0], *graph.outputs))
    assert a == t and len({a, b, y, None}) == 4


def test_two_axes_of_one_name_are_not_taken_to_be_equally_long(tmp_path):
    shapes = declared(
        """g (float[S, 2, 2] a, float[S, 2, 2] b) => (float[1, 4] y) {
            of_a = Shape<end = 1>(a)  rows_of_a = Concat<axis = 0>(of_a, four)
            of_b = Shape<end = 1>(b)  rows_of_b = Concat<axis = 0>(of_b, four)
            flat = Reshape(a, rows_of_a)  t = Softmax(flat)  u = Softmax<axis = 0>(t)
            top = ReduceMax<axes = [0]>(u)  other = Reshape(b, rows_of_b)  v = Mul(other, top)
            w = Softmax(v)  y = ReduceMean<axes = [0]>(w)
        }""",
        {"a": normal(3, 2, 2), "b": normal(7, 2, 2)},
        tmp_path,
        four=np.array([4]),
    )
    assert (shapes["t"], shapes["other"]) == (["S", 4], ["?", 4])


def test_a_size_from_the_traced_input_is_not_believed():
    model = parse_model(
        """g (float[N, M, 1] x) => (float[N, M] y) <float[N, 8] q> {
            q = Squeeze(x)  t = Tanh(q)  y = Neg(t)
        }"""
    )
    assert shapes_in(with_declared_shapes(model))["t"] == ["?", "?"]


def test_fusion_for_an_engine_restores_the_ranks_that_only_the_upload_knew(tmp_path):
    model = parse_model(
        """g (float[N, 4] x, int64[R] size) => (float[B, 8] y) <float[1, 8] grid> {
            same = Identity(x)  grid = Reshape(same, size)  t = Tanh(grid)  y = Neg(t)
        }"""
    )
    source = load_model(save_model(model, tmp_path / "model.onnx"), tmp_path, None)
    feed = {"x": normal(2, 4), "size": np.array([1, 8])}
    fused = fuse(source, [feed], tmp_path, lambda *_: False, False, declares_shapes=True)
    shapes = shapes_in(ir.load(fused.lossless_path))
    assert "same" not in shapes and shapes["grid"] == shapes["t"] == ["?", "?"]
