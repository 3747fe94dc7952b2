import numpy as np
import pytest

from tests.graphs import normal

CONSTANTS = {
    "zero": np.float32(0),
    "tiny": np.float32(1e-12),
    "ones": np.ones(4),
    "first": [0],
    "far": [2**62],
    "back": [-1],
    "before": [-(2**62)],
    "second": [1],
    "same": [0, 4],
    "none": [0, 0, 0, 0],
    "no": np.False_,
}


def around(step):
    return f"g (float[N,4] x) => (float[N,4] y) {{ t = Tanh(x) {step} y = Abs(u) }}"


@pytest.mark.parametrize(
    ("step", "rule"),
    [
        ("u = Identity(t)", "identity"),
        ("u, mask = Dropout(t, zero, no)", "dropout"),
        ("u = Cast<to=1>(t)", "no-op"),
        ("u = Reshape(t, same)", "no-op"),
        ("u = Slice(t, first, far, second)", "no-op"),
        ("u = Pad(t, none)", "no-op"),
        ("u = Concat<axis=0>(t)", "no-op"),
        ("u = Add(zero, t)", "neutral-arithmetic"),
        ("u = Mul(t, ones)", "neutral-arithmetic"),
        ("u = Transpose<perm=[0,1]>(t)", "merge-transposes"),
    ],
)
def test_a_node_that_does_nothing_goes(fused, step, rule):
    outcome = fused(around(step), **CONSTANTS)
    assert outcome.ops == "Tanh Abs"
    assert outcome.fired(rule)


@pytest.mark.parametrize(
    "step",
    [
        "u = Add(t, tiny)",
        "u = Sub(zero, t)",
        "u = Slice(t, back, before, second, back)",
        "d, mask = Dropout(t) u = Where(mask, d, x)",
    ],
)
def test_a_node_that_does_little_stays(fused, step):
    assert not fused(around(step), **CONSTANTS).fused.changed


def test_ones_that_broadcast_stay(fused):
    outcome = fused("g (float[N,1] x) => (float[N,4] y) { y = Mul(x, ones) }", **CONSTANTS)
    assert "broadcast" in outcome.declined("neutral-arithmetic")


def test_outputs_keep_their_names_when_their_nodes_go(fused):
    outcome = fused(
        """g (float[4] x) => (float[4] a, float[4] b, float[4] c, float[4] d) {
            t = Relu(x) a = Identity(t) b = Relu(x) c = Dropout(x) d = Neg(ones) }""",
        **CONSTANTS,
    )
    assert outcome.ops == "Relu Identity Identity Identity"
    assert [value.name for value in outcome.fused.lossless.graph.outputs] == list("abcd")


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("Pow(x, two)", "Pow(x, also_two)", True),
        ("Pow(x, two)", "Pow(x, four)", False),
        ("Elu<alpha=0.5>(x)", "Elu<alpha=0.5000001>(x)", False),
        ("RandomUniformLike<seed=1.0>(x)", "RandomUniformLike<seed=1.0>(x)", False),
    ],
)
def test_duplicates(fused, first, second, merged):
    outcome = fused(
        f"g (float[4] x) => (float[4] y) {{ a = {first} b = {second} y = Add(a, b) }}",
        two=np.float32(2),
        also_two=np.float32(2),
        four=np.float32(4),
    )
    assert bool(outcome.fired("duplicates")) == merged


@pytest.mark.parametrize(("width", "ops"), [("4", "MatMul"), ("5", "Neg")])
def test_an_if_on_a_fixed_size_becomes_its_branch(fused, width, ops):
    outcome = fused(
        f"""g (float[N,{width}] x) => (float[N,{width}] y) {{
            s = Shape<start=1>(x) c = Equal(s, four)
            y = If<then_branch = a () => (float[N,?] t) {{ t = MatMul(x, w) }},
                   else_branch = b () => (float[N,?] t) {{ t = Neg(x) }}>(c)
        }}""",
        four=[4],
        w=normal(int(width), int(width)),
    )
    assert outcome.ops == ops


@pytest.mark.parametrize(("shape", "fires"), [((1, 1), True), ((1, 1, 1), False)])
def test_one_number_loses_its_axes_unless_they_widen_the_result(fused, shape, fires):
    result = ",".join("?" * len(shape))
    graph = f"g (float[N,4] x) => (float[{result}] y) {{ y = Mul(k, x) }}"
    assert bool(fused(graph, k=np.full(shape, 0.5)).fired("plain-number")) == fires


def test_zeros_and_ones_in_the_shape_of_an_operand_are_removed(fused):
    outcome = fused(
        """g (float[N,4] x, float[M,4] z) => (float[N,4] y) {
            r = Relu(x)  size = Shape(r)  zeros = ConstantOfShape(size)  a = Add(zeros, r)
            d = Sub(z, a)  n = Neg(zeros)  ones = Exp(n)  m = Mul(d, ones)  y = Tanh(m)
        }"""
    )
    assert outcome.ops == "Relu Sub Tanh"


def test_zeros_in_the_shape_of_another_tensor_stay(fused):
    outcome = fused(
        """g (float[N,4] x, float[M,4] z) => (float[N,4] y) {
            size = Shape(x)  zeros = ConstantOfShape(size)  y = Add(z, zeros)
        }"""
    )
    assert "larger shape" in outcome.declined("neutral-fill")
