import onnx_ir as ir
import pytest

from fusewright.optimizer.measure.inner_tensors import find_inner_tensors
from tests.graphs import normal, parse_model


def inner_tensors_of(body, output="float"):
    graph = f"g (float[4, 4] x) => ({output}[A, B] y) {{ a = MatMul(x, w)  {body} }}"
    model = parse_model(graph, w=normal(4, 4), two=[2], half=0.5, zero=[0])
    ir.passes.common.ShapeInferencePass()(model)
    return find_inner_tensors(model)


@pytest.mark.parametrize(
    ("body", "inner"),
    [
        ("v, y = TopK(a, two)", ["a"]),
        ("y = ArgMax(a)", ["a"]),
        ("v, i = TopK(a, two)  b = Neg(v)  y = ArgMax(b)", ["a"]),
        ("p = Softmax(a)  y = ArgMax(p)", ["p", "a"]),
        ("over = Greater(a, half)  y = NonZero(over)", ["a"]),
        ("v, y = TopK(x, two)", []),
        ("over = Greater(x, half)  y = NonZero(over)", []),
        ("y = Cast<to = 7>(a)", []),
    ],
)
def test_only_computed_tensors_before_the_first_selection_are_judged(body, inner):
    assert inner_tensors_of(body, "int64").tensors == inner


@pytest.mark.parametrize(
    ("body", "inner"),
    [
        ("y = Softmax(a)", ["a"]),
        ("y = Tanh(a)", ["a"]),
        ("l = LogSoftmax(a)  y = Exp(l)", ["a"]),
        ("e = Exp(a)  s = ReduceSum(e, zero)  y = Div(e, s)", ["a"]),
        ("p = Sigmoid(a)  s = ReduceSum(p, zero)  y = Div(p, s)", ["a"]),
        ("y = Exp(a)", []),
        ("p = Sigmoid(a)  t = Transpose(p)  s = Mul(t, half)  y = Concat<axis = 1>(x, s)", ["a"]),
        ("p = Sigmoid(a)  y = Mul(a, p)", []),
        ("p = Softmax(a)  y = MatMul(p, w)", []),
        ("y = Softmax(x)", []),
    ],
)
def test_an_output_is_judged_before_the_activation_that_ends_it(body, inner):
    assert inner_tensors_of(body).tensors == inner


def test_what_a_selection_picks_from_is_judged_too():
    inner_tensors = inner_tensors_of(
        "b = Exp(a)  v, i = TopK(a, two)  y = GatherElements<axis = 1>(b, i)"
    )
    assert inner_tensors.tensors == ["a", "b"]
    assert inner_tensors.selected["y"].is_only_picked


def test_a_layer_after_the_selection_is_noticed():
    inner_tensors = inner_tensors_of("v, i = TopK<axis = 0>(a, two)  y = MatMul(v, w)")
    assert not inner_tensors.selected["y"].is_only_picked
