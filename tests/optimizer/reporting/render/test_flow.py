import re

from fusewright.optimizer.report import Graph, Graphs
from fusewright.optimizer.reporting.render.flow import lay_out
from tests.optimizer.reporting.render.cases import make_graphs


def graph(*inputs, sources=None):
    nodes = [
        {
            "name": str(index),
            "op": "Op",
            "inputs": read,
            "sources": sources[index] if sources else [],
        }
        for index, read in enumerate(inputs)
    ]
    return Graph(nodes=nodes, onnx_nodes=len(nodes))


def names(flow):
    return [
        ([box.node.name for box in block.before], block.after and block.after.node.name)
        for block in flow.blocks
    ]


def lanes(rails):
    return sorted(int(x) for x in re.findall(r"M0 \d+H(\d+)", rails.lines))


def test_a_step_stands_beside_those_that_it_replaces():
    before = graph([], [0], [1], [2], [3])
    after = graph([], [0], [1], [2], sources=[[0], [1, 2], [], [4]])

    flow = lay_out(before, after)

    assert names(flow) == [(["0"], "0"), (["1", "2"], "1"), (["3"], None), ([], "2"), (["4"], "3")]
    assert [block.row for block in flow.blocks] == [0, 1, 3, 4, 5]


def test_graphs_without_common_names_are_listed_abreast():
    flow = lay_out(graph([], [0], [1]), graph([], [0]))

    assert not flow.is_aligned
    assert names(flow) == [(["0"], "0"), (["1"], "1"), (["2"], None)]


def test_rails_share_a_lane_only_where_they_do_not_overlap():
    nested, in_turn = graph([], [0], [1], [1, 2], [0, 3]), graph([], [0], [0, 1], [2], [2, 3])

    flow = lay_out(nested, in_turn)

    assert len(set(lanes(flow.left))) == 2
    assert lanes(flow.right) == lanes(flow.left)[:1] * 2


def test_a_wide_graph_keeps_every_edge_within_a_bounded_width():
    wide = graph(*[[]] * 50, list(range(50)))

    rails = lay_out(wide, wide).left

    assert (rails.lines + rails.shared).count("M0 ") == 49
    assert rails.width < 100


def test_a_thousand_steps_get_evenly_spaced_stops():
    graphs = Graphs.model_validate(make_graphs(333))

    flow = lay_out(graphs.before, graphs.after)

    assert (flow.rows, len(flow.stops)) == (1000, 16)
    assert all(abs(row - 62.5 * index) < 4 for index, row in enumerate(flow.stops))
