"""A float model in consecutive stretches, so that a change in one reruns only what follows it."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.flow import nodes_within, reached_from, values_read_by
from fusewright.optimizer.graph.layers import Layer
from fusewright.optimizer.graph.query import constant_of, is_op, name_of
from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.runtimes.tap import Run, Tap

_STRETCHES = 16


@dataclass(frozen=True)
class Stretch:
    model: ir.Model
    layers: list[str]
    run: Run

    @property
    def outputs(self) -> list[str]:
        return [*map(name_of, self.model.graph.outputs)]

    def feed_from(self, tensors: Outputs) -> Feed:
        return {name: tensors[name] for name in map(name_of, self.model.graph.inputs)}


class Stretches:
    """`kept` names the tensors that a run must give. `feed` shows the types of those in between."""

    def __init__(
        self,
        model: ir.Model,
        layers: Mapping[str, Layer],
        kept: Collection[str],
        feed: Feed,
        scratch: Path,
    ) -> None:
        self.all: list[Stretch] = []
        stored = (value for value in model.graph.outputs if value.is_initializer())
        self._constants = {name_of(value): constant_of(value) for value in stored}
        tensors = dict(feed)
        for part in _parts(model, layers, kept):
            # Another sample may change a rank. But older runtimes abort on a Conv without one.
            has_convs = any(is_op(node, "Conv") for node in part.graph)
            for value in part.graph.inputs:
                _declare(value, tensors[name_of(value)], with_rank=has_convs)
            inside = [node.name or "" for node in part.graph.all_nodes()]
            run = Tap(part, [*map(name_of, part.graph.outputs)], scratch)
            self.all.append(Stretch(part, [name for name in inside if name in layers], run))
            tensors |= run(self.all[-1].feed_from(tensors), 0)

    def trace(self, feed: Feed, draw: int) -> Outputs:
        """The feed, the kept tensors, and all that passes from one stretch to another."""
        tensors: Outputs = {**self._constants, **feed}
        for stretch in self.all:
            tensors |= stretch.run(stretch.feed_from(tensors), draw)
        return tensors

    def rerun(self, index: int, replacement: Run, traced: Outputs, draw: int) -> Outputs:
        """The tensors that change where another model takes the place of one stretch."""
        changed = replacement(self.all[index].feed_from(traced), draw)
        for stretch in self.all[index + 1 :]:
            feed = stretch.feed_from(traced | changed)
            if not changed.keys().isdisjoint(feed):
                changed |= stretch.run(feed, draw)
        return changed


def _parts(
    model: ir.Model, layers: Mapping[str, Layer], kept: Collection[str]
) -> Iterator[ir.Model]:
    """What is computed from constants alone is repeated in each part that reads it."""
    graph, nodes = model.graph, list(model.graph)
    varying = reached_from(graph, graph.inputs, through=lambda node: True)
    last_read = {v: at for at, node in enumerate(nodes) for v in values_read_by(node)}
    passed = {value: at for value, at in last_read.items() if value in varying}
    for start, end in pairwise([0, *_cuts(nodes, layers, passed), len(nodes)]):
        written = dict.fromkeys(value for node in nodes[start:end] for value in node.outputs)
        outputs = [v for v in written if v.name in kept or passed.get(v, 0) >= end]
        read = dict.fromkeys(value for node in nodes[start:end] for value in values_read_by(node))
        inputs = [value for value in read if value in varying and value not in written]
        if outputs:
            part = ir.convenience.extract(graph, inputs, outputs)
            yield ir.Model(part, ir_version=model.ir_version, functions=[*model.functions.values()])


def _cuts(
    nodes: list[ir.Node], layers: Mapping[str, Layer], last_read: Mapping[ir.Value, int]
) -> Iterator[int]:
    """Ahead of every so many layers, but through none, nor through a value that is no array."""
    place = {inner: at for at, node in enumerate(nodes) for inner in nodes_within(node)}
    is_barred = np.zeros(len(nodes), bool)
    for layer in layers.values():
        is_barred[place[layer.node] + 1 : place[layer.nodes[-1]] + 1] = True
    for value, at in last_read.items():
        if (writer := value.producer()) and not _is_array(value, writer):
            is_barred[place[writer] + 1 : at + 1] = True
    starts = sorted(place[layer.node] for layer in layers.values())
    wanted, last_count, last_cut = math.ceil(len(starts) / _STRETCHES), 0, 0
    for count, at in enumerate(starts):
        if count - last_count >= wanted and at > last_cut and not is_barred[at]:
            last_count, last_cut = count, at
            yield at


def _is_array(value: ir.Value, writer: ir.Node) -> bool:
    if value.type is None:
        return not any(word in writer.op_type for word in ("Sequence", "Optional", "Map"))
    if not isinstance(value.type, ir.TensorType) or value.type.dtype == ir.DataType.UNDEFINED:
        return False
    return np.dtype(value.type.dtype.numpy()).isbuiltin == 1


def _declare(value: ir.Value, array: np.ndarray, with_rank: bool) -> None:
    if value.type is None:
        value.dtype = ir.DataType.from_numpy(array.dtype)
    if value.shape is None and with_rank:
        value.shape = ir.Shape([None] * array.ndim)
