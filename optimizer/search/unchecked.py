"""A body that no held-out sample runs shows no error, however often calibration saw it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.calibration.statistics import Statistics, TensorStatistics
from fusewright.optimizer.graph.bodies import can_carry_out
from fusewright.optimizer.graph.layers import every_layer
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.runtimes.tap import Tap


def without_unchecked_bodies(
    statistics: Statistics, model: ir.Model, held_out: Iterable[Feed], scratch: Path
) -> Statistics:
    """As if no sample at all had run them."""
    inner = [x for x in every_layer(model).values() if x.within and can_carry_out(x.within)]
    waiting = {layer.node.graph: name_of(layer.output) for layer in inner}
    if not waiting:
        return statistics
    tap = Tap(model, [*waiting.values()], scratch)
    for draw, feed in enumerate(held_out):
        results = tap(feed, draw)
        if not (waiting := {body: n for body, n in waiting.items() if not results[n].size}):
            return statistics
    unseen = {name_of(x.output): TensorStatistics() for x in inner if x.node.graph in waiting}
    return replace(statistics, tensors=statistics.tensors | unseen)
