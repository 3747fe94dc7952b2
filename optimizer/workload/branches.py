"""Samples that take different branches of a model, so that the layers of each one are timed."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.graph.flow import nodes_within
from fusewright.optimizer.graph.layers import Recurrent, kind_of
from fusewright.optimizer.graph.query import is_op, name_of, required_input
from fusewright.optimizer.process.parallel import map_ahead
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.runtimes.tap import Tap
from fusewright.optimizer.workload.samples import Sample, feeds_of

_MOST_OTHERS = 3


def other_branches(
    model: ir.Model, timed: Feed, samples: Sequence[Sample], scratch: Path
) -> list[Sample]:
    """A sample for each other way through the Ifs that hold layers, the most common first."""
    forks = (n for n in model.graph if is_op(n, "If") and any(map(_multiplies, nodes_within(n))))
    conditions = [*dict.fromkeys(name_of(required_input(node, 0)) for node in forks)]
    if not conditions:
        return []
    tap = Tap(model, conditions, scratch)

    def way_of(feed: Feed, draw: int) -> tuple[bool, ...]:
        return tuple(bool(each.any()) for each in tap(feed, draw).values())

    takers = defaultdict(list)
    for sample, way in zip(samples, map_ahead(way_of, feeds_of(samples), count()), strict=True):
        takers[way].append(sample)
    takers.pop(way_of(timed, 0), None)
    return [each[0] for each in sorted(takers.values(), key=len, reverse=True)[:_MOST_OTHERS]]


def _multiplies(node: ir.Node) -> bool:
    return kind_of(node) is not None or is_op(node, *Recurrent.op_types)
