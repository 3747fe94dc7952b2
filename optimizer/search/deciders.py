"""Finds the layers that decide a length, an index or a branch.

Elsewhere a small error stays small. Here it is nothing on most inputs, and on the others a sound of
another length, another expert or another branch. A few samples cannot vouch for such a layer.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

import onnx_ir as ir

from fusewright.optimizer.graph.flow import nodes_within, reads_contents
from fusewright.optimizer.graph.layers import Layer
from fusewright.optimizer.graph.query import is_op, name_of, subgraphs_of

Links = Mapping[ir.Value, Iterable[ir.Value]]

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
    results = {
        value: name
        for name, layer in layers.items()
        for each in layer.with_twins
        for value in each.node.outputs
    }
    sources, readers = _sources(graph), defaultdict[ir.Value, list[ir.Value]](list)
    for value, its_sources in sources.items():
        for source in its_sources:
            readers[source].append(value)
    computed, ahead_of_layers = _reached(results, readers), _reached(results, sources)
    reasons: dict[str, str] = {}
    for node in graph.all_nodes():
        for what, value in (each for each in _decided_by(node) if each[1] in computed):
            upstream = _reached([value], sources)
            is_selected = any(is_op(v.producer(), *_SELECTIONS) for v in upstream & computed)
            steers_layers = any(v in results for x in nodes_within(node) for v in x.outputs)
            if not is_selected or steers_layers or node.outputs[0] in ahead_of_layers:
                why = f"it decides {what} at '{name_of(node)}', which a small error can change"
                reasons = {results[v]: why for v in upstream if v in results} | reasons
    if 2 * sum(map(work, reasons)) <= sum(map(work, layers)):
        return reasons
    carried = _reached(graph.outputs, _sources(graph, with_decisions=False))
    carriers = {name for value, name in results.items() if value in carried}
    return {name: why for name, why in reasons.items() if name not in carriers}


def _decided_by(node: ir.Node) -> Iterator[tuple[str, ir.Value]]:
    for what, ops in _DECISIONS.items():
        if is_op(node, *ops):
            yield from ((what, value) for value in node.inputs[ops[node.op_type]] if value)
    if is_op(node, "Loop"):
        yield from (("a length", body.outputs[0]) for body in subgraphs_of(node))


def _sources(graph: ir.Graph, with_decisions: bool = True) -> Links:
    """For each value, those whose contents it is made of. A loop's rounds feed each other."""
    sources: dict[ir.Value, set[ir.Value]] = {}
    for node in filter(reads_contents, graph.all_nodes()):
        bodies = [*subgraphs_of(node)]
        read = {*filter(None, node.inputs), *(v for body in bodies for v in body.outputs)}
        if not with_decisions:
            read.difference_update(value for _, value in _decided_by(node))
        # A Loop's first two inputs are the number of its round, and its condition.
        carried = (v for body in bodies for v in body.inputs[2 * is_op(node, "Loop") :])
        sources |= dict.fromkeys((*node.outputs, *carried), read)
    return sources


def _reached(starts: Iterable[ir.Value], links: Links) -> set[ir.Value]:
    waiting = list(starts)
    found = set(waiting)
    for value in waiting:
        new = [each for each in links.get(value, ()) if each not in found]
        found.update(new)
        waiting += new
    return found
