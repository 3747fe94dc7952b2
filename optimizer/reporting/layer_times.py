"""The time of every layer with weights, and of all that lies between them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.graph.epilogue import in_order, links_after, readers_of
from fusewright.optimizer.graph.query import is_op, name_of
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.profile import Profiler
from fusewright.optimizer.reporting.inventory import WeightedNode

# A model's names hold no NUL.
_REST = "\0rest"
_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish", "Sigmoid", "Tanh")


class _WholeProfiler(Profiler):
    def layer_of(self, kernel: str) -> str | None:
        return super().layer_of(kernel) or _REST


def time_layers(
    job: Job, model: ir.Model, layers: Mapping[str, WeightedNode], paths: Sequence[Path]
) -> list[dict[str, float]]:
    """For each file, which must stem from `model`: ms by layer name, and for all the rest."""
    # Of two layers that meet in an Add, the later one takes it.
    layer_of = {node: name for name, layer in layers.items() for node in _with_epilogue(layer)}
    nodes = list(model.graph.all_nodes())
    owners = {name_of(value): layer_of.get(node) for node in nodes for value in node.outputs}
    owners |= {name_of(node): layer_of.get(node) for node in nodes}
    owners.pop("", None)  # An output that is left out.
    threads = job.options.threads
    return _WholeProfiler(
        owners, job.workload.timing_feeds, threads, job.scratch, job.runtime
    ).compare(paths)


def _with_epilogue(layer: WeightedNode) -> Iterator[ir.Node]:
    """The runtime may run these as one kernel, and name it after the last."""
    yield layer.node
    order = () if layer.is_table else (("BatchNormalization",), ("Add",), _ACTIVATIONS)
    for _, link in in_order(links_after(layer.node, readers_of), order, _name_if_single):
        yield from link


def _name_if_single(link: list[ir.Node]) -> str:
    return link[0].op_type if len(link) == 1 and is_op(link[0], link[0].op_type) else ""
