"""Where values flow."""

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

from fusewright.optimizer.graph.query import is_op, subgraphs_of


def nodes_within(node: ir.Node) -> Iterator[ir.Node]:
    """The node, and those in its bodies."""
    yield node
    for body in subgraphs_of(node):
        yield from body.all_nodes()


def values_read_by(node: ir.Node) -> Iterator[ir.Value]:
    """Its inputs, and what its bodies read from the graph around it."""
    read = (value for each in nodes_within(node) for value in each.inputs if value is not None)
    return (value for value in read if value.graph is node.graph)


def reads_contents(node: ir.Node) -> bool:
    return not is_op(node, "Shape", "Size")


def reached_from(
    graph: ir.Graph,
    starts: Iterable[ir.Value],
    through: Callable[[ir.Node], bool] = reads_contents,
) -> set[ir.Value]:
    """These values, and all that is computed from them. The graph must be sorted."""
    reached = set(starts)
    for node in graph:
        if through(node) and not reached.isdisjoint(values_read_by(node)):
            reached.update(node.outputs)
    return reached


def reached_in_bodies_too(
    graph: ir.Graph,
    starts: Iterable[ir.Value],
    through: Callable[[ir.Node], bool] = reads_contents,
) -> set[ir.Value]:
    """As `reached_from`. What reaches a loop at all is taken to reach all that it carries."""
    reached = set(starts)
    for node in graph:
        read = (value for each in nodes_within(node) for value in each.inputs)
        if through(node) and not reached.isdisjoint(read):
            for body in subgraphs_of(node):
                reached = reached_in_bodies_too(body, [*reached, *body.inputs], through)
            reached.update(node.outputs)
    return reached
