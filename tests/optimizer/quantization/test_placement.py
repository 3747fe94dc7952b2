from fusewright.optimizer.graph.layers import layer_at
from fusewright.optimizer.quantization.placement import place
from tests.graphs import normal, parse_model


def test_a_run_is_found_in_a_body_and_ends_at_its_edge():
    model = parse_model(
        """g (float[1, 4, 6, 6] x, bool flag) => (float[1, 4, 6, 6] y) {
            a = Conv(x, w)  b = Sigmoid(a)
            y = If(flag) <
                then_branch = t () => (float[] e) { c = Conv(b, w) d = Sigmoid(c) e = Conv(d, w) },
                else_branch = f () => (float[] i) { h = Sigmoid(a)  i = Conv(h, w) }>
        }""",
        w=normal(4, 4, 1, 1),
    )
    placement = place(model, [layer_at(n) for n in model.graph.all_nodes() if n.op_type == "Conv"])
    assert sorted(node.outputs[0].name for node in placement.nodes) == list("acdei")
    assert sorted(value.name for value in placement.tensors) == list("abcdehix")
