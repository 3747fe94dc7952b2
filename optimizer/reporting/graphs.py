"""The graph before and after, and which of the old steps each new one stands for."""

from collections.abc import Collection, Mapping, Sequence

import onnx_ir as ir

from fusewright.optimizer import artifacts
from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.job import Job
from fusewright.optimizer.report import ORIGINAL, Graph, GraphNode, Graphs, Layer
from fusewright.optimizer.reporting.step_groups import group_steps
from fusewright.optimizer.reporting.step_matches import match_steps
from fusewright.optimizer.reporting.steps import Operation, find_steps
from fusewright.optimizer.selection.delivery import Delivery
from fusewright.optimizer.selection.verification import Delivered

# With these, a graph takes under a megabyte of report.json, whatever the model.
MAX_STEPS = 2000
_MAX_NAME, _MAX_INPUTS = 120, 64


def graphs_of_job(job: Job, fused: Fused, delivery: Delivery, layers: Sequence[Layer]) -> Graphs:
    def model_of(delivered: Delivered) -> ir.Model:
        lossless = (
            job.workload.source.model if delivered.candidate.name == ORIGINAL else fused.lossless
        )
        return delivered.candidate.model or lossless

    models = {name: model_of(each) for name, each in delivery.models.items()}
    return describe_graphs(
        job.workload.source.model,
        models[artifacts.MODEL],
        native=models.get(artifacts.NATIVE_MODEL),
        fused=None if models[artifacts.MODEL] is job.workload.source.model else fused.model,
        layers=layers,
    )


def describe_graphs(
    original: ir.Model,
    result: ir.Model,
    *,
    native: ir.Model | None = None,
    fused: ir.Model | None = None,
    layers: Sequence[Layer] = (),
) -> Graphs:
    """`fused` is the float model behind `result`. Without it, both sides are grouped."""
    precisions = {layer.name: layer.precision for layer in layers}
    grus = {layer.name for layer in layers if layer.op == "GRU"}
    known = {name_of(node) for model in (original, fused) if model for node in model.graph}

    def steps_of(
        model: ir.Model, precisions: Mapping[str, str], names: Collection[str]
    ) -> list[Operation]:
        steps = find_steps(model, lambda node: _layer_behind(name_of(node), names, known), grus)
        for step in steps:
            if step.role == "layer" or step.ops == ["Gather"]:
                step.name = _layer_behind(step.name, names, known) or step.name
                if precisions.get(step.name, "fp32") != "fp32":
                    step.precision = precisions[step.name]
        return steps

    results = {name_of(n): name_of(n.outputs[0]) for n in fused.graph if n.outputs} if fused else {}
    before = steps_of(original, {}, ())
    if fused is None:
        before = group_steps(before)
    after = group_steps(steps_of(result, precisions, precisions))
    return Graphs(
        before=_graph(original, before, [], {}),
        after=_graph(result, after, before, results),
        native=_graph(native, group_steps(steps_of(native, {}, precisions)), before, results)
        if native
        else None,
    )


def _layer_behind(name: str, layers: Collection[str], known: Collection[str]) -> str | None:
    """The quantizer names the nodes that it adds after the layer that they serve."""
    stem = str(name).rpartition("/")[0]
    return stem if stem in layers and name not in known else None


def _graph(
    model: ir.Model,
    steps: Sequence[Operation],
    before: Sequence[Operation],
    results: Mapping[str, str],
) -> Graph:
    position = {step: index for index, step in enumerate(steps)}
    sources = match_steps(before, steps, results)
    nodes = [
        GraphNode(
            name=_clipped(step.name),
            op=_clipped("+".join(step.ops)),
            role=step.role,
            inputs=sorted(position[source] for source in step.inputs)[-_MAX_INPUTS:],
            precision=step.precision,
            shape=step.shape and _clipped(step.shape),
            sources=[index for index in sources.get(step, ()) if index < MAX_STEPS],
        )
        for step in steps[:MAX_STEPS]
    ]
    return Graph(nodes=nodes, onnx_nodes=len(model.graph), omitted=len(steps) - len(nodes))


def _clipped(text: str) -> str:
    """Exporters put the telling part of a name last."""
    return text if len(text) <= _MAX_NAME else "..." + text[3 - _MAX_NAME :]
