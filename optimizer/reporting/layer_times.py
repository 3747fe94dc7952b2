"""The time of every layer with weights, and of all that lies between them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.graph.epilogue import in_order, links_after, readers_of
from fusewright.optimizer.graph.query import is_op, name_of
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.profile import Profiler
from fusewright.optimizer.reporting.inventory import WeightedNode, layer_in_name

# A model's names hold no NUL.
_REST = "\0rest"
_ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "HardSigmoid", "HardSwish", "Sigmoid", "Tanh")


class _WholeProfiler(Profiler):
    def layer_of(self, kernel: str) -> str | None:
        return super().layer_of(kernel) or _REST


class _KernelProfiler(Profiler):
    def layer_of(self, kernel: str) -> str | None:
        return kernel


def time_layers(
    job: Job, model: ir.Model, layers: Mapping[str, WeightedNode], paths: Sequence[Path]
) -> list[dict[str, float]]:
    """For each file, which must stem from `model`: ms by layer name, and for all the rest."""
    owners, threads = _owners(model, layers), job.options.threads
    return _WholeProfiler(
        owners, job.workload.timing_feeds, threads, job.scratch, job.runtime
    ).compare(paths)


def time_unrelated(
    job: Job,
    models: Sequence[tuple[ir.Model, Mapping[str, WeightedNode], Path]],
    ops_library: Path | None,
) -> list[dict[str, float]]:
    """As `time_layers`, for files that each have names and layers of their own."""
    setting = (job.workload.timing_feeds, job.options.threads, job.scratch, job.runtime)
    profiles = _KernelProfiler({}, *setting).compare([path for *_, path in models], ops_library)
    times: list[dict[str, float]] = []
    for (model, layers, _), kernels in zip(models, profiles, strict=True):
        owners = _owners(model, layers)
        owners = {name: owner or layer_in_name(name, layers) for name, owner in owners.items()}
        attribution, by_layer = Profiler(owners, *setting), defaultdict[str, float](float)
        for kernel, ms in kernels.items():
            by_layer[attribution.layer_of(kernel) or _REST] += ms
        times.append(dict(by_layer))
    return times


def _owners(model: ir.Model, layers: Mapping[str, WeightedNode]) -> dict[str, str | None]:
    # Of two layers that meet in an Add, the later one takes it.
    layer_of = {node: name for name, layer in layers.items() for node in with_epilogue(layer)}
    nodes = list(model.graph.all_nodes())
    owners = {name_of(value): layer_of.get(node) for node in nodes for value in node.outputs}
    owners |= {name_of(node): layer_of.get(node) for node in nodes}
    owners.pop("", None)  # An output that is left out.
    return owners


def with_epilogue(layer: WeightedNode) -> Iterator[ir.Node]:
    """The runtime may run these as one kernel, and name it after the last."""
    yield layer.node
    order = () if layer.is_table else (("BatchNormalization",), ("Add",), _ACTIVATIONS)
    for _, link in in_order(links_after(layer.node, readers_of), order, _name_if_single):
        yield from link


def _name_if_single(link: list[ir.Node]) -> str:
    return link[0].op_type if len(link) == 1 and is_op(link[0], link[0].op_type) else ""
