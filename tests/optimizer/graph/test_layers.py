"""A new kind of layer is one class, which grouping, the search and the report then find."""

import pytest

from fusewright.optimizer.graph import layers
from fusewright.optimizer.graph.epilogue import links_after, name_of_nodes, readers_of
from fusewright.optimizer.graph.layers import Dense, Layer, find_groups, find_layers, layer_at
from fusewright.optimizer.reporting.inventory import take_inventory
from tests.graphs import normal, parse_model


class Projection(Layer):
    op_types, domains = ("Project",), ("example",)
    input_index, weights_index = 1, 0


def test_a_new_kind_is_found_grouped_and_counted(monkeypatch):
    monkeypatch.setattr(layers, "KINDS", (*layers.KINDS, Projection))
    graph = "g (float[2,4] x) => (float[2,1] y) { [p] a = example.Project(w, x)  y = Relu(a) }"
    model = parse_model(graph, domains={"example": 1}, w=normal(4, 1))

    [layer] = find_layers(model).values()
    assert (type(layer), layer.input_name, layer.depth, layer.channels) == (Projection, "x", 4, 1)
    assert [group.label for group in find_groups(model)] == ["Project+Relu"]
    assert take_inventory(model).precisions == {"p": "fp32"}


def test_a_layer_in_a_subgraph_is_read_like_any_other():
    model = parse_model(
        """g (float[2,4] x, bool c) => (float[2,?] y) { y = If(c) <
            then_branch = t () => (float[2,3] o) { m = MatMul(x, w)  o = Add(b, m) },
            else_branch = e () => (float[2,4] p) { p = Neg(x) }> }""",
        w=normal(4, 3),
        b=normal(3),
    )
    layer = layer_at(next(node for node in model.graph.all_nodes() if node.op_type == "MatMul"))

    assert (type(layer), layer.is_quantizable, layer.output.name) == (Dense, True, "o")
    assert layer.bias().tolist() == normal(3).tolist()


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("b = Add(a, k)  c = Add(b, x)  y = Relu(c)", ["Bias", "Add", "Relu"]),
        ("s = Sigmoid(a)  m = Mul(a, s)  y = Abs(m)", ["SiLU", "Abs"]),
        ("s = HardSigmoid<alpha = 0.16666667>(a)  y = Mul(s, a)", ["HardSwish"]),
        ("s = HardSigmoid(a)  y = Mul(s, a)", [""]),
        ("y = Mul(a, a)", []),
        ("b = Relu(a)  c = Abs(a)  y = Add(b, c)", []),
        ("y = Relu(a)  unread = Abs(y)", ["Relu"]),
    ],
)
def test_the_walk_ends_where_a_result_is_needed_elsewhere(body, names):
    model = parse_model(f"g (float[2] x) => (float[2] y) {{ a = Neg(x) {body} }}", k=normal(2))
    assert list(map(name_of_nodes, links_after(model.graph[0], readers_of))) == names
