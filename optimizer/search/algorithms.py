"""Times native kernels within their model, and says which algorithms each could take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import onnx_ir as ir

from fusewright.optimizer.graph.attention import attention_at
from fusewright.optimizer.graph.layers import Convolution, Dense
from fusewright.optimizer.graph.query import attribute, constant_of, is_op, name_of, sole_consumer
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.library import describe_library, library_path
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.quantization.plan import FLOAT, STATIC, Kernel, Plan
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.frontier import Costs

# Winograd's weights are 8 times as large, and int16 rounds, so each has to win clearly.
_CLEAR_GAIN = 1.05
# What adds as much noise as another layer in INT8 has to win by more.
_GAIN_FOR_NOISE = 1.12
# In narrower layers, the transforms of Winograd in bytes outweigh its products.
_FEWEST_FOR_BYTES = 128


def layer_times(models: Sequence[ir.Model], builder: Builder) -> list[dict[str, float]]:
    """Within the whole model, where large weights no longer stay in cache."""
    attention = {name: name for model in models for name in ops.names_of(model, ops.ATTENTION)}
    profiler = replace(builder.profiler, owners={**builder.profiler.owners, **attention})
    timed = profiler.compare([builder.save(model) for model in models], library_path())
    layers = builder.quantizer.layers
    for model, times in zip(models, timed, strict=True):
        # The layers of one kernel share its time by their sizes.
        for node in ops.native_nodes(model):
            names = [*filter(None, map(builder.profiler.layer_of, ops.layers_in(node)))]
            if len(names) > 1:
                pace = sum(times.get(n, 0) for n in names) / sum(layers[n].size for n in names)
                times.update({name: pace * layers[name].size for name in names})
    return timed


def with_every_other_algorithm(plan: Plan, lowered: ir.Model, builder: Builder) -> Plan:
    convs = [name_of(node) for node in ops.native_nodes(lowered) if _may_be_winograd(node)]
    plan = plan.with_kernels(dict.fromkeys(convs, Kernel.WINOGRAD))
    roundable = _roundable_attention(plan, builder)
    attention = [name for name in ops.names_of(lowered, ops.ATTENTION) if name in roundable]
    return plan.model_copy(update={"int16": attention})


def _roundable_attention(plan: Plan, builder: Builder) -> set[str]:
    """No part is excluded, and its readers may be quantized, so it decides nothing."""
    graph, layers = builder.quantizer.float_model().model.graph, builder.quantizer.layers
    layer_of = {name_of(x.node): name for name, layer in layers.items() for x in layer.with_twins}
    quantized, excluded = set(plan.quantized), set(plan.float_nodes)

    def ends_in_int8(node: ir.Node) -> bool:
        if name_of(node) in layer_of:
            return layer_of[name_of(node)] in quantized
        readers = [each for each in node.successors() if not is_op(each, "Shape")]
        return (
            is_op(node, "Transpose", "Reshape")
            and bool(readers)
            and all(map(ends_in_int8, readers))
        )

    blocks = {
        name_of(node): attention_at(node) for node in graph.all_nodes() if is_op(node, "Softmax")
    }
    return {
        name
        for name, block in blocks.items()
        if block
        and excluded.isdisjoint(map(name_of, block.nodes))
        and ends_in_int8(block.nodes[-1])
    }


def clearly_faster(
    names: Iterable[str],
    ms: Mapping[str, float],
    direct_ms: Mapping[str, float],
    gain: float = _CLEAR_GAIN,
) -> dict[str, float]:
    timed = (name for name in names if name in ms and name in direct_ms)
    return {name: ms[name] for name in timed if ms[name] * gain < direct_ms[name]}


def handovers(lowered: ir.Model, costs: Costs) -> dict[str, str]:
    """Of the MatMuls that alone read another's result and may have a fixed scale, that other one.

    With that scale it writes bytes, and not floats that are read back to be quantized.
    """
    products = [n for n in ops.native_nodes(lowered) if ops.base_op(n) == ops.DYNAMIC_MATMUL]
    return {
        name_of(reader): name_of(writer)
        for writer in products
        if (reader := sole_consumer(writer.outputs[0])) in products
        and reader is not None
        and reader.inputs[0] is writer.outputs[0]
        and any(each.form == STATIC for each in costs.options.get(name_of(reader), ()))
    }


def handover_costs(
    writers: Mapping[str, str], ms: Mapping[str, float], direct_ms: Mapping[str, float]
) -> dict[str, float]:
    """Of the readers that clearly gain, with what their writers save counted as theirs."""
    timed = ms.keys() & direct_ms.keys()
    costs = {
        reader: ms[reader] + ms[writer] - direct_ms[writer]
        for reader, writer in writers.items()
        if {reader, writer} <= timed
    }
    return clearly_faster(costs, costs, direct_ms, _GAIN_FOR_NOISE)


def with_int16_layers(
    plan: Plan, names: Iterable[str], costs: Costs, builder: Builder
) -> tuple[Plan, Costs]:
    """Of these layers, those that gain by it multiply in int16 wherever they stay in float."""
    layers = builder.quantizer.layers
    able = [
        name
        for name in names
        if isinstance(layers[name], Convolution | Dense) and not layers[name].is_depthwise
    ]
    if not able:
        return plan, costs
    in_float = plan.with_layers(dict.fromkeys(plan.layers, FLOAT))

    def rounding(some: Iterable[str], base: Plan) -> Plan:
        nodes = (each.name for name in some for each in layers[name].with_twins)
        return base.model_copy(update={"int16": [*dict.fromkeys([*base.int16, *nodes])]})

    plans = (in_float.model_copy(update={"int16": []}), rounding(able, in_float))
    float_ms, ms = layer_times([builder.lowering(each).model for each in plans], builder)
    faster = clearly_faster(able, ms, float_ms)
    cheaper = {name: costs.in_float[name] * ms[name] / float_ms[name] for name in faster}
    return rounding(faster, plan), replace(costs, in_float={**costs.in_float, **cheaper})


def with_byte_winograd(best: Candidate, builder: Builder) -> Candidate:
    """Spends accuracy that is left over on the layers where that is faster.

    Without a dot product of bytes, the exact algorithm in int16 is always ahead of it.
    """
    has_dot = describe_library(library_path()).instruction_set.endswith(("vnni", "dot"))
    if not has_dot or best.shortfalls or best.plan is None or best.model is None:
        return best
    nodes = ops.native_nodes(best.model)
    able = [name_of(node) for node in nodes if _may_be_winograd(node, _FEWEST_FOR_BYTES)]
    if not able or not builder.job.clock.allows(Phase.NATIVE_SEARCH):
        return best
    varied = builder.lowering(best.plan.model_copy(update={"byte_winograd": able}))
    exact_ms, ms = layer_times([best.model, varied.model], builder)
    if not (faster := clearly_faster(able, ms, exact_ms, _GAIN_FOR_NOISE)):
        return best
    rival = builder.attempt(best.plan.model_copy(update={"byte_winograd": [*faster]}), native=True)
    return best if rival.shortfalls else rival


def _may_be_winograd(node: ir.Node, fewest_channels: int = ops.PANEL_WIDTH) -> bool:
    weights = constant_of(node.inputs[1]) if ops.base_op(node) == ops.CONV else None
    if weights is None or weights.shape[2:] != (3, 3) or attribute(node, "group") != 1:
        return False
    is_dense = set(attribute(node, "strides")) == set(attribute(node, "dilations")) == {1}
    return is_dense and min(weights.shape[:2]) >= fewest_channels
