"""1-D and transposed Convs run on the 2-D kernels, and stay channels-last in between."""

import pytest

from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.verify import Verifier
from tests.graphs import normal, op_types, parse_model
from tests.optimizer.native.lowering import fused, lower_and_compare
from tests.optimizer.native.models import Int8, qdq_model

SIGNALS = {"x": normal(2, 8, 21)}


def signal_model(body, outputs="float[?,?,?] y", **weights):
    return qdq_model(
        f"""g (float[N,8,T] x) => ({outputs}) {{
            input = QDQ[0.03, 128](x)
            conv = Conv<pads=[4,2], dilations=[3]>(input, w)
            {body} }}""",
        w=Int8((8, 8, 3)),
        **weights,
    )


def test_a_residual_block_is_one_run(tmp_path):
    model = signal_model(
        """a = QDQ[0.05, 128](conv)  b = LeakyRelu<alpha=0.1>(a)  c = QDQ[0.03, 30](b)
        second = Conv<pads=[2,2], kernel_shape=[5], group=2>(c, v)  y = Add(second, a)""",
        v=Int8((8, 4, 5)),
    )
    lowering = lower_and_compare(model, SIGNALS, tmp_path, tolerance=0.1)
    assert fused(lowering) == {"conv": "Conv", "second": "Conv+Add"}
    assert op_types(lowering.model) == [
        *("Unsqueeze", "QuantizeToChannelsLast", "Int8Conv", "Elementwise", "Int8ConvToFloat"),
        *("Transpose", "Squeeze"),
    ]
    checks = Verifier(library_path(), [SIGNALS], tmp_path, 1).check(lowering.model)
    assert [check.passed for check in checks] == [True] * 4


@pytest.mark.parametrize(
    "between",
    [
        "b = Mul(conv, by_channel)",
        "b = Add(conv, by_time)",
        "b = Add(conv, two_axes)",
        "b = Mul(conv, x)",
        "b = Concat<axis=-1>(conv, x)",
        "c, d = Split<axis=1>(conv)  e = Tanh(c)  b = Concat<axis=-2>(d, e)",
        "b = Slice(conv, one, ten, last)",
        "b = MaxPool<kernel_shape=[3], strides=[2], pads=[1,0]>(conv)",
        "c = GlobalAveragePool(conv)  b = Sub(conv, c)",
        "c = Transpose<perm=[0,2,1]>(conv)  d = Softmax(c)  b = Transpose<perm=[0,2,1]>(d)",
        "c = Add(conv, four_axes)  b = Squeeze(c, zero)",
        "c = Shape(conv)  b = Reshape(conv, c)",
    ],
)
def test_what_lies_between_two_layers_keeps_its_meaning(tmp_path, between):
    constants = {
        "v": normal(4, 8, 2),
        "by_channel": normal(1, 8, 1),
        "by_time": normal(21),
        "two_axes": normal(8, 21),
        "four_axes": normal(1, 1, 8, 1),
        "zero": [0],
        "one": [1],
        "ten": [10],
        "last": [-1],
    }
    model = signal_model(f"{between}  y = Conv<strides=[2]>(b, v)", **constants)
    assert lower_and_compare(model, SIGNALS, tmp_path, tolerance=1e-4).layers == ("conv", "y")


def test_a_signal_that_is_an_output_keeps_its_rank(tmp_path):
    model = signal_model("y = Relu(conv)", "float[N,8,T] conv, float[N,8,T] y")
    lower_and_compare(model, SIGNALS, tmp_path, tolerance=1e-4)


@pytest.mark.parametrize("sizes", [(9,), (5, 4)])
def test_a_transposed_conv_in_float_continues_the_run(tmp_path, sizes):
    rank, free = len(sizes), ", ".join("?" * len(sizes))
    model = parse_model(
        f"""g (float[N, 8, {free}] x) => (float[N, 4, {free}] y) {{
            [up] a = ConvTranspose<strides={[2] * rank}, pads={[1] * 2 * rank}>(x, w, bias)
            b = Relu(a)
            [out] y = Conv(b, v) }}""",
        w=normal(8, 8, *[4] * rank),
        v=normal(4, 8, *[1] * rank),
        bias=normal(8),
    )
    lowering = lower_and_compare(model, {"x": normal(2, 8, *sizes)}, tmp_path, tolerance=1e-4)
    assert lowering.layers == ("up", "out")
    assert "ElementwiseToFloat" in op_types(lowering.model)
    assert "ConvTranspose" in op_types(lower(model, skip=["up"]).model)
