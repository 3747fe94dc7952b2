"""Finds the layers that decide a length, an index or a branch.

Elsewhere a small error stays small. Here it is nothing on most inputs, and on the others a sound of
another length, another expert or another branch. A few samples cannot vouch for such a layer.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

import onnx_ir as ir

from fusewright.optimizer.graph.flow import (
    nodes_within,
    reached_from,
    reads_contents,
    values_read_by,
)
from fusewright.optimizer.graph.layers import Layer
from fusewright.optimizer.graph.query import is_op, name_of

_ALL, _FIRST, _SECOND, _REST = slice(None), slice(1), slice(1, 2), slice(1, None)
_DECISIONS = {
    "a branch": {"If": _FIRST},
    "a length": {
        "ConstantOfShape": _ALL,
        "Expand": _SECOND,
        "Loop": slice(2),
        "Pad": _SECOND,
        "Range": _ALL,
        "Reshape": _SECOND,
        "Resize": slice(2, None),
        "Slice": _REST,
        "Split": _SECOND,
        "Tile": _SECOND,
    },
    "an index": {
        "Compress": _SECOND,
        "Gather": _SECOND,
        "GatherElements": _SECOND,
        "GatherND": _SECOND,
        "OneHot": slice(2),
        "ScatterElements": _SECOND,
        "ScatterND": _SECOND,
    },
}
# What these pick is judged before they do so, which is enough unless a layer goes on with it.
_SELECTIONS = ("ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK")


def deciding_layers(
    graph: ir.Graph, layers: Mapping[str, Layer], work: Callable[[str], float]
) -> dict[str, str]:
    """The reason why each must stay in float, by name.

    Where most of the work leads to a decision, as the trunk before a router does, only the layers
    that serve nothing else are ruled out. Measurements decide on the rest.
    """
    nodes = {layer.node for layer in layers.values()}
    holders = {node: [x for x in nodes_within(node) if x in nodes] for node in graph}
    holders = {node: inside for node, inside in holders.items() if inside}
    computed = reached_from(graph, (value for node in holders for value in node.outputs))
    ahead_of_layers = _upstream(holders, values_read_by)
    reasons: dict[ir.Node, str] = {}
    for node in graph:
        for what, value in _decided_by(node):
            if value in computed and (node in ahead_of_layers or not _is_selected(value, computed)):
                why = f"it decides {what} at '{name_of(node)}', which a small error can change"
                reasons = dict.fromkeys(_upstream([value.producer()], _contents), why) | reasons
    found = {node: reasons[node] for node in holders if node in reasons}
    if 2 * sum(work(name_of(x)) for node in found for x in holders[node]) > sum(map(work, layers)):
        carriers = _upstream((value.producer() for value in graph.outputs), _carried)
        found = {node: why for node, why in found.items() if node not in carriers}
    return {name_of(layer): why for node, why in found.items() for layer in holders[node]}


def _decided_by(node: ir.Node) -> Iterator[tuple[str, ir.Value]]:
    for what, ops in _DECISIONS.items():
        if is_op(node, *ops):
            yield from ((what, value) for value in node.inputs[ops[node.op_type]] if value)


def _is_selected(value: ir.Value, computed: set[ir.Value]) -> bool:
    sources = _upstream([value.producer()], lambda node: computed.intersection(_contents(node)))
    return any(is_op(inner, *_SELECTIONS) for node in sources for inner in nodes_within(node))


def _contents(node: ir.Node) -> Iterable[ir.Value]:
    return values_read_by(node) if reads_contents(node) else ()


def _carried(node: ir.Node) -> Iterable[ir.Value]:
    """The values whose contents reach the node's result other than by deciding something."""
    return set(_contents(node)).difference(value for _, value in _decided_by(node))


def _upstream(
    ends: Iterable[ir.Node | None], reads: Callable[[ir.Node], Iterable[ir.Value]]
) -> set[ir.Node]:
    waiting = [node for node in ends if node is not None]
    found = set(waiting)
    for node in waiting:
        writers = {value.producer() for value in reads(node)}
        new = [writer for writer in writers if writer is not None and writer not in found]
        found.update(new)
        waiting += new
    return found
