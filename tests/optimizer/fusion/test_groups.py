import numpy as np
import pytest

from fusewright.optimizer.graph.layers import find_groups
from tests.graphs import normal, parse_model

WEIGHTS = {"w": normal(2, 2, 1, 1), "m": normal(2, 2), "b": normal(2), "six": np.float32(6)}


def graph(body):
    return f"g (float[1,2,2,2] x, float limit) => (float[1,2,2,2] y) {{ {body} }}"


@pytest.mark.parametrize(
    ("body", "labels", "epilogue_sizes"),
    [
        ("y = Conv(x, w)", ["Conv"], [0]),
        ("c = Conv(x, w) y = LeakyRelu(c)", ["Conv+LeakyRelu"], [1]),
        ("c = Conv(x, w) y = Clip(c, , six)", ["Conv+Clip"], [1]),
        ("c = Conv(x, w) y = Clip(c, , limit)", ["Conv"], [0]),
        ("c = Conv(x, w) s = Sigmoid(c) y = Mul(s, c)", ["Conv+SiLU"], [2]),
        ("c = Conv(x, w) s = Sigmoid(x) y = Mul(s, c)", ["Conv"], [0]),
        ("c = ConvTranspose(x, w) y = HardSwish(c)", ["ConvTranspose+HardSwish"], [1]),
        ("c = Conv(x, w) s = Add(x, c) y = Relu(s)", ["Conv+Add+Relu"], [2]),
        (
            "c = Conv(x, w) p = Conv(x, w) s = Add(p, c) y = Relu(s)",
            ["Conv", "Conv+Add+Relu"],
            [0, 2],
        ),
        ("c = Conv(x, w) r = Relu(c) y = Add(r, c)", ["Conv"], [0]),
        ("p = MatMul(x, m) s = Add(p, b) y = Add(s, x)", ["MatMul+Add+Add"], [2]),
        ("p = MatMul(x, m) s = Add(p, x) y = Add(s, x)", ["MatMul+Add"], [1]),
    ],
)
def test_groups(body, labels, epilogue_sizes):
    groups = find_groups(parse_model(graph(body), **WEIGHTS))
    assert [group.label for group in groups] == labels
    assert [len(group.epilogue) for group in groups] == epilogue_sizes


def test_groups_are_reported_as_rules(fused):
    outcome = fused(
        graph("[a] c = Conv(x, w) r = Relu(c) [b] d = Conv(r, w) s = Add(d, c) y = Relu(s)"),
        **WEIGHTS,
    )
    assert outcome.fired("group-residual") == outcome.fired("group-relu") == ["b"]
    assert "also needed" in outcome.declined("group-relu")


@pytest.mark.parametrize(("other", "layers"), [("x", ["b"]), ("p", ["b"]), ("six", [])])
def test_a_residual_after_the_activation_is_reported(fused, other, layers):
    body = f"""[a] c = Conv(x, w) p = Relu(c)
        [b] d = Conv<pads=[0,0,0,0]>(x, w) r = LeakyRelu(d) y = Add({other}, r)"""
    assert fused(graph(body), **WEIGHTS).fired("group-residual") == layers
