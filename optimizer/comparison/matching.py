"""Which layers of A a layer of B stands for, and which tensor both compute there.

Names tell first: quantizers keep them, or add to their ends. What is left over is paired off by
its order and its number of weights, as between two exports of one network.
"""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher

import onnx_ir as ir

from fusewright.optimizer.graph.query import name_of, sole_consumer
from fusewright.optimizer.reporting.inventory import WeightedNode, layer_in_name
from fusewright.optimizer.reporting.layer_times import with_epilogue

Layers = Mapping[str, WeightedNode]

# A number that an exporter counted up may name another layer in the next export.
_COUNTED = re.compile(r"[A-Za-z_]+(_?\d+)?")
# Enough for the scaling, bias, residual and activation after a product, with their Q/DQ pairs.
_MOST_STEPS = 12


def match_layers(a: Layers, b: Layers) -> dict[str, list[str]]:
    """By the layers of B that have a match. A kernel of ours may compute several of A's."""
    matches: dict[str, str] = {}
    free = dict(a)
    for name in sorted(b, key=lambda name: name not in a):
        twin = name if name in a else layer_in_name(name, a)
        if twin in free and not _is_mere_namesake(twin, a[twin], b[name]):
            matches[name] = twin
            del free[twin]
    old, new = [*free], [name for name in b if name not in matches]
    sizes = ([a[name].weights for name in old], [b[name].weights for name in new])
    for in_old, in_new, length in SequenceMatcher(None, *sizes, False).get_matching_blocks():
        matches.update(zip(new[in_new:], old[in_old : in_old + length], strict=False))
    free = {name: a[name] for name in old if name not in matches.values()}

    def with_siblings(name: str, twin: str) -> list[str]:
        siblings = [x for x in free if free[x].node.inputs[:1] == a[twin].node.inputs[:1]]
        taken = siblings[: b[name].products - 1]
        for each in taken:
            del free[each]
        return [twin, *taken]

    return {name: with_siblings(name, twin) for name, twin in matches.items()}


def _is_mere_namesake(name: str, old: WeightedNode, new: WeightedNode) -> bool:
    """Another op may hold the same weights packed."""
    is_resized = old.node.op_type == new.node.op_type and old.weights != new.weights
    return is_resized and bool(_COUNTED.fullmatch(name))


def shared_tensor(
    old: WeightedNode, new: WeightedNode, stops: set[ir.Node]
) -> tuple[str, str] | None:
    """The last result of A's layer that follows B's too, ahead of `stops`: its name in each."""
    following = {name_of(value): value for value in _values_after(new.node, stops)}
    results = [name_of(value) for node in with_epilogue(old) for value in node.outputs[:1]]
    name = next((name for name in reversed(results) if name and name in following), None)
    return None if name is None else (name, name_of(_as_restored(following[name])))


def _as_restored(value: ir.Value) -> ir.Value:
    """A quantizer may drop a ReLU, give its name to what came before, and let the range clip."""
    rounding = sole_consumer(value)
    if rounding is None or rounding.op_type != "QuantizeLinear":
        return value
    readers = rounding.outputs[0].consumers()
    return next((x.outputs[0] for x in readers if x.op_type == "DequantizeLinear"), value)


def _values_after(node: ir.Node, stops: set[ir.Node]) -> Iterator[ir.Value]:
    nodes = {node}
    for _ in range(_MOST_STEPS):
        values = [value for each in nodes for value in each.outputs]
        yield from values
        nodes = {reader for value in values for reader in value.consumers()} - stops
