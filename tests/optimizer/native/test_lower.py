import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer.native import ops
from fusewright.optimizer.native.lower import lower
from tests.graphs import normal, op_types
from tests.optimizer.native.lowering import (
    IMAGES,
    ROWS,
    after_conv,
    fused,
    image_model,
    lower_and_compare,
    row_model,
)
from tests.optimizer.native.models import Int8, qdq_model, small_resnet


@pytest.mark.parametrize("opset", [13, 18, 21, 23])
def test_a_resnet_is_channels_last_from_its_input_to_its_classifier(opset, tmp_path):
    lowering = lower_and_compare(*small_resnet(opset), tmp_path)

    assert fused(lowering) == {
        "stem": "Conv+Relu",
        "branch": "Conv",
        "shortcut": "Conv+Add+Relu",
        "y": "Gemm",
    }
    run = [ops.QUANTIZE, ops.CONV, "Int8MaxPool", ops.CONV, ops.CONV, "Int8GlobalAveragePool"]
    assert op_types(lowering.model)[:7] == [*run, "Transpose"]
    assert op_types(lowering.model).count("Transpose") == 1
    assert lowering.declined == ()


def test_the_argument_is_left_as_it_was():
    model, _ = small_resnet()
    before = ir.to_proto(model)
    lower(model)
    assert ir.to_proto(model) == before


@pytest.mark.parametrize(
    ("body", "label", "steps"),
    [
        ("r = Relu(conv) y = QDQ[0.05, 0](r)", "Conv+Relu", ""),
        ("r = Relu(conv) y = QDQ[0.05, 90](r)", "Conv+Relu", "clip"),
        ("r = Clip(conv, low, high) y = QDQ[0.05, 90](r)", "Conv+Clip", "clip"),
        ("r = Clip(conv, , high) y = QDQ[0.05, 90](r)", "Conv+Clip", "clip"),
        ("y = Relu(conv)", "Conv+Relu", "clip"),
        (
            "a = QDQ[0.04, 128](conv) r = LeakyRelu<alpha=0.1>(a) y = QDQ[0.05, 20](r)",
            "Conv+LeakyRelu",
            "clip leaky_relu",
        ),
        (
            "a = QDQ[0.04, 128](conv) s = Add(input, a) r = Relu(s) y = QDQ[0.05, 0](r)",
            "Conv+Add+Relu",
            "clip add",
        ),
        (
            "r = LeakyRelu(conv) a = QDQ[0.04, 9](r) s = Add(a, input) y = QDQ[0.05, 99](s)",
            "Conv+LeakyRelu+Add",
            "leaky_relu clip add",
        ),
        # All that is left here of a Relu, or a narrow range, is the first pair's clamp.
        ("a = QDQ[0.002, 0](conv) s = Add(a, input) y = QDQ[0.05, 99](s)", "Conv+Add", "clip add"),
    ],
)
def test_epilogues(body, label, steps, tmp_path):
    model = after_conv(body, low=np.float32(-0.5), high=np.float32(1))
    lowering = lower_and_compare(model, IMAGES, tmp_path)
    assert fused(lowering) == {"conv": label}
    assert lowering.model.graph.node("conv").attributes["steps"].value == steps


def test_a_slope_becomes_a_fixed_point_multiplier():
    lowered = lower(after_conv("y = LeakyRelu<alpha=0.1>(conv)")).model
    assert ops.steps_of(lowered.graph.node("conv")) == [ops.EpilogueStep("leaky_relu", (1677722,))]


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("s = Add(a, a)", ""),
        ("r = Relu(a) s = Sub(r, a)", ""),
        ("s = Relu(a)", ", float[?,?,?,?] a"),
        ("s = Relu(a)", ", uint8[?,?,?,?] a_levels"),
        ("row = QDQ[0.03, 128](five) s = Add(a, row)", ""),
        ("top = ReduceMax<keepdims=0>(x) s = Clip(a, , top)", ""),
        (
            """r = Relu(a)
            s = If(yes) <then_branch = t () => (float[?,?,?,?] u) { u = Sub(a, r) },
                         else_branch = e () => (float[?,?,?,?] v) { v = Neg(r) }>""",
            "",
        ),
    ],
)
def test_what_cannot_be_fused_stays_outside(body, outputs, tmp_path):
    model = after_conv(
        f"a = QDQ[0.02, 128](conv) {body} y = QDQ[0.05, 128](s)",
        "float[?,?,?,?] y" + outputs,
        five=normal(5),
        yes=np.array(True),
    )
    assert fused(lower_and_compare(model, IMAGES, tmp_path)) == {"conv": "Conv"}


def test_a_small_conv_output_is_added_to_a_large_tensor(tmp_path):
    model = image_model("""
        conv = Conv<strides=[9,9]>(input, w)
        a = QDQ[0.04, 128](conv)
        s = Add(a, input)
        y = QDQ[0.05, 128](s)""")
    assert fused(lower_and_compare(model, IMAGES, tmp_path)) == {"conv": "Conv+Add"}


def test_a_run_resumes_after_other_layers(tmp_path):
    model = after_conv("""
        a = QDQ[0.04, 128](conv)
        mixed = Softmax<axis=1>(a)
        b = QDQ[0.004, 0](mixed)
        second = Conv<pads=[1,1,1,1]>(b, w)
        flipped = Transpose<perm=[0,1,3,2]>(second)
        c = QDQ[0.008, 128](flipped)
        third = Conv(c, w)
        y = QDQ[0.005, 128](third)""")
    lowering = lower_and_compare(model, IMAGES, tmp_path, tolerance=0.015)
    assert lowering.layers == ("conv", "second", "third")
    # The runtime has an integer kernel for DQ -> Softmax -> Q, but only if the Q is left there.
    assert lowering.model.graph.node("b_levels").op_type == "QuantizeLinear"
    assert op_types(lowering.model).count(ops.QUANTIZE) == 2


@pytest.mark.parametrize(("axis", "count_include_pad"), [(1, 0), (0, 1), (2, 0), (-1, 1)])
def test_branches_stay_channels_last_through_a_concat(axis, count_include_pad, tmp_path):
    model = after_conv(f"""
        a = QDQ[0.04, 128](conv)
        pool = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1],
                           count_include_pad={count_include_pad}>(a)
        b = QDQ[0.02, 100](pool)
        joined = Concat<axis={axis}>(a, b)
        c = QDQ[0.05, 128](joined)
        largest = MaxPool<kernel_shape=[2,2]>(c)
        y = QDQ[0.05, 128](largest)""")
    lowered = op_types(lower_and_compare(model, IMAGES, tmp_path).model)
    assert {"Int8AveragePool", "Int8MaxPool"} <= set(lowered)
    assert lowered.count("Transpose") == 1


def test_int8_activations(tmp_path):
    model = qdq_model(
        """g (float[N,8,H,W] x) => (float[N,8,?,?] y) {
            input = QDQ[0.03, -5](x)
            conv = Conv(input, w)
            y = QDQ[0.05, -128](conv)
        }""",
        levels=np.int8,
        w=Int8((8, 8, 3, 3), peak=127),
    )
    ir.passes.common.ShapeInferencePass()(model)
    before = ir.to_proto(model)
    assert lower_and_compare(model, IMAGES, tmp_path).layers == ("conv",)
    assert ir.to_proto(model) == before


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize(("stride", "kernel"), [(1, (3, 4)), (2, (3, 4)), (2, (1, 1))])
def test_auto_pad(mode, stride, kernel, tmp_path):
    model = qdq_model(
        f"""g (float[N,8,6,5] x) => (float[N,4,?,?] y) {{
            input = QDQ[0.03, 128](x)
            y = Conv<auto_pad="{mode}", strides=[{stride},{stride}]>(input, w)
        }}""",
        w=Int8((4, 8, *kernel)),
    )
    assert lower_and_compare(model, IMAGES, tmp_path, tolerance=1e-5).layers == ("y",)


@pytest.mark.parametrize(
    ("body", "label"),
    [
        ("m = MatMul(input, w) y = Add(bias, m)", "MatMul+Add"),
        ("b = DequantizeLinear(int32, step) m = MatMul(input, w) y = Add(m, b)", "MatMul+Add"),
        (
            "b = DequantizeLinear<axis=0>(int32, w_scale) m = MatMul(input, w) y = Add(m, b)",
            "MatMul+Add",
        ),
        ("m = MatMul(input, w) r = Relu(m) y = Add(r, bias)", "MatMul+Relu+Add"),
        ("m = MatMul(input, w) y = Add(m, by_row)", "MatMul+Add"),
        ("m = Gemm<alpha=0.5, beta=2.0>(input, w, bias) y = Neg(m)", "Gemm"),
        ("b = DequantizeLinear(int32, step) m = Gemm(input, w, b) y = Neg(m)", "Gemm"),
        ("v = DequantizeLinear(unsigned, step, middle) m = MatMul(input, v) y = Neg(m)", "MatMul"),
        ("v = QDQ[0.01, 128](floats) m = MatMul(input, v) y = Neg(m)", "MatMul"),
    ],
)
def test_matrix_products_dequantize_in_the_kernel(body, label, tmp_path):
    model = row_model(
        body,
        w=Int8((12, 7), axis=1),
        bias=normal(7),
        by_row=normal(5, 1),
        int32=np.arange(7, dtype=np.int32) * 50,
        step=np.float32(0.004),
        unsigned=np.arange(0, 252, 3, dtype=np.uint8).reshape(12, 7),
        middle=np.uint8(125),
        floats=normal(12, 7),
    )
    assert fused(lower_and_compare(model, ROWS, tmp_path, tolerance=1e-5)) == {"m": label}


@pytest.mark.parametrize(
    ("body", "weights", "reason"),
    [
        ("y = Conv(input, v)", Int8((8, 8, 1, 1), axis=1), "do not run along the output"),
        ("y = ConvTranspose(input, v)", Int8((8, 8, 1, 1)), "no kernel for ConvTranspose"),
        ("y = MatMul(input, v)", Int8((8, 5, 5), axis=2), "the kernel takes 2 axes"),
        ("y = MatMulInteger(input_levels, v_levels)", Int8((5, 5)), "start from Q/DQ form"),
        (
            "q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, v_levels, z)",
            Int8((5, 5)),
            "not simply scaled back",
        ),
        ("y = MatMul(input, input)", Int8((1,)), "not a constant"),
        ("y = MatMul(input, v)", Int8((65537, 1), axis=1), "could overflow"),
        ("y = Gemm<transA=1>(input, v)", Int8((8, 8), axis=1), "its input is transposed"),
        ("y = Gemm(input, v, x)", Int8((8, 8), axis=1), "its bias is not"),
        (
            'y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(input, v)',
            Int8((8, 8, 3, 3)),
            "size that is not fixed",
        ),
        (
            """z = Scan(x) <num_scan_inputs = 1,
                            body = b (float[] row) => (float[] y) { y = Conv(input, v) }>
            y = Neg(z)""",
            Int8((8, 8, 1, 1)),
            "inside a loop",
        ),
    ],
)
def test_what_is_declined_stays_and_says_why(body, weights, reason):
    model = image_model(body, v=weights)
    lowering = lower(model)
    assert lowering.layers == ()
    assert op_types(lowering.model)[-1] == op_types(model)[-1]
    [declined] = lowering.declined
    assert declined.node == "y"
    assert reason in declined.reason


def test_a_float_matmul_is_neither_lowered_nor_declined():
    lowering = lower(row_model("y = MatMul(input, v)", v=normal(12, 8)))
    assert (lowering.layers, lowering.declined) == ((), ())


def test_a_max_pool_that_requantizes_is_left_to_the_runtime(tmp_path):
    model = after_conv(
        "a = QDQ[0.02, 128](conv) pool = MaxPool<kernel_shape=[2,2]>(a) y = QDQ[0.05, 9](pool)"
    )
    assert [item.node for item in lower_and_compare(model, IMAGES, tmp_path).declined] == ["pool"]


def test_a_skipped_layer_leaves_its_add_to_the_other_branch(tmp_path):
    lowering = lower_and_compare(*small_resnet(), tmp_path, skip={"shortcut"})
    assert fused(lowering) == {"stem": "Conv+Relu", "branch": "Conv+Add+Relu", "y": "Gemm"}
    assert [item.node for item in lowering.declined] == ["shortcut"]
