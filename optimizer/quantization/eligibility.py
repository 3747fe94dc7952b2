"""Which layers and nodes must stay in float whatever the search finds, and why."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.calibration.ranges import STEPS
from fusewright.optimizer.calibration.statistics import TensorStatistics
from fusewright.optimizer.graph.bodies import can_carry_out
from fusewright.optimizer.graph.layers import (
    Convolution,
    Dense,
    EmbeddingTable,
    Layer,
    Recurrent,
    TransposedConvolution,
)
from fusewright.optimizer.graph.phases import why_no_phases
from fusewright.optimizer.graph.query import attribute, graph_of, is_op, name_of
from fusewright.optimizer.measure.sqnr import small_channels
from fusewright.optimizer.measure.traits import ROUNDING_NOISE
from fusewright.optimizer.quantization.placement import data_inputs
from fusewright.optimizer.quantization.plan import INT4, WEIGHTS, LayerPlan
from fusewright.optimizer.quantization.recurrent import has_dynamic_form
from fusewright.optimizer.quantization.rounding import WIDE, Width
from fusewright.optimizer.quantization.rules import PORTABLE, Rules

EXCLUDED = "excluded by the options"
NEVER_RUN = "no sample runs the branch or loop that it is in, or none that is held out"
_NOT_FINITE = "its weights are not all finite"
# An output channel that spans fewer levels than this may come out constant.
_FEWEST_LEVELS = 4
# A block's scale takes 4 bytes, so the first adds a sixteenth to the size.
_EIGHT_BIT_BLOCKS = (64, 32, 16)


def is_excluded(node: ir.Node, patterns: Sequence[str]) -> bool:
    """A name counts as it stands before it counts as a pattern, since it may hold brackets."""
    name = name_of(node)
    return any(p in (name, node.op_type) or fnmatchcase(name, p) for p in patterns)


def float_nodes(
    model: ir.Model,
    seen: Mapping[str, TensorStatistics],
    exclude: Sequence[str],
    unexercised: Collection[str] = (),
) -> list[str]:
    """The nodes that must not be drawn into a run of INT8 layers."""
    masked = {name for name, tensor in seen.items() if tensor.has_masks}
    return [
        name_of(node)
        for node in model.graph.all_nodes()
        if is_excluded(node, exclude)
        or _is_mispooled(node)
        or any(value.name in masked for value in node.outputs)
        or any(
            v.name in seen and v.name in unexercised for v in (*data_inputs(node), *node.outputs)
        )
    ]


def _is_mispooled(node: ir.Node) -> bool:
    """The runtime's integer AveragePool refuses `dilations`, and miscounts an overhang."""
    overhangs = attribute(node, "ceil_mode", 0) and attribute(node, "count_include_pad", 0)
    return is_op(node, "AveragePool") and ("dilations" in node.attributes or bool(overhangs))


def float_layers(
    layers: Mapping[str, Layer],
    seen: Mapping[str, TensorStatistics],
    exclude: Sequence[str],
    rules: Rules = PORTABLE,
) -> dict[str, str]:
    """The reason why it cannot compute in INT8, by layer name."""
    # Where epilogues are fused, a head hands on its result in float.
    heads = set() if rules.fuses_epilogues else set(_heads(layers))
    ran = bodies_that_ran((x for layer in layers.values() for x in layer.with_twins), seen)

    def why(layer: Layer) -> str | None:
        rows = seen.get(layer.input_name)
        if never := _why_untouchable(layer, exclude):
            return never
        if lacking := why_no_kernel(layer, rules):
            return lacking
        if any(seen[name].has_masks for name in _touched(layer) if name in seen):
            return "it handles infinite or mask values"
        if rows and not rows.elements and (not layer.within or layer.node.graph in ran):
            return "its input was empty in every sample"
        if layer.name in heads and _mixes_ranges(seen[name_of(layer.output)]):
            return "one scale for its output would erase the smaller channels"
        return None

    reasons = _first_reasons(layers, why)
    return {n: NEVER_RUN for n, x in layers.items() if never_ran(x, ran)} | reasons


def _why_untouchable(layer: Layer, exclude: Sequence[str]) -> str | None:
    """Excluding an If or a Loop excludes all that is in it."""
    if any(is_excluded(node, exclude) for node in (*layer.nodes, *layer.within)):
        return EXCLUDED
    return None if layer.is_finite else _NOT_FINITE


def why_no_kernel(layer: Layer, rules: Rules) -> str | None:
    if isinstance(layer, TransposedConvolution) and rules.fuses_epilogues:
        return "a ConvTranspose is only quantized for ONNX Runtime"
    if isinstance(layer, TransposedConvolution):
        return why_no_phases(layer.node, layer.shape)
    if isinstance(layer, Recurrent) and not rules.runtime_ops:
        return f"the target has no INT8 form of {layer.node.op_type}"
    if isinstance(layer, Recurrent) and not has_dynamic_form(layer):
        kind = "RNN" if is_op(layer.node, "RNN") else "a GRU with these activations"
        return f"the runtime has no INT8 kernel for {kind}"
    if isinstance(layer, EmbeddingTable) and not rules.integer_tables:
        return "the target cannot look up integer rows"
    return None


def _touched(layer: Layer) -> list[str]:
    return [name_of(v) for node in layer.nodes for v in (*data_inputs(node), *node.outputs)]


def _first_reasons(
    layers: Mapping[str, Layer], why: Callable[[Layer], str | None]
) -> dict[str, str]:
    """What holds for a twin holds for the layer that stands for it."""
    found = {n: next(filter(None, map(why, x.with_twins)), None) for n, x in layers.items()}
    return {name: reason for name, reason in found.items() if reason}


def bodies_that_ran(layers: Iterable[Layer], seen: Mapping[str, TensorStatistics]) -> set[ir.Graph]:
    """Those of these layers' bodies that some sample is known to have run."""
    results = ((x, seen.get(name_of(x.output))) for x in layers if x.within)
    return {graph_of(layer.node) for layer, result in results if result and result.elements}


def never_ran(layer: Layer, ran: Collection[ir.Graph]) -> bool:
    return bool(layer.within) and can_carry_out(layer.within) and layer.node.graph not in ran


def unexercised_layers(layers: Mapping[str, Layer], tensors: Mapping[str, str]) -> dict[str, str]:
    """The reason why no fixed scale can be fitted to it, by layer name."""

    def why(layer: Layer) -> str | None:
        if not can_carry_out(layer.within):
            return "calibration cannot see into a body within a loop's body"
        # A Conv's result is rounded too, but not a MatMul's.
        rounded = _touched(layer) if isinstance(layer, Convolution) else [layer.input_name]
        return next(filter(None, map(tensors.get, rounded)), None)

    return _first_reasons(layers, why)


def unstorable_layers(
    layers: Mapping[str, Layer], exclude: Sequence[str], rules: Rules
) -> dict[str, str]:
    """The reason why its weights cannot be stored as integers, by layer name."""

    def why(layer: Layer) -> str | None:
        never = _why_untouchable(layer, exclude)
        return never or (None if storage_forms(layer, rules) else why_no_kernel(layer, rules))

    return _first_reasons(layers, why)


def eight_bit_blocks(layer: Layer) -> Width:
    """Its block is 0 where none divides the layer's depth."""
    fitting = (block for block in _EIGHT_BIT_BLOCKS if layer.depth % block == 0)
    return Width(WIDE.limit, block=next(fitting, 0))


def may_be_blockwise(layer: Layer, rules: Rules) -> bool:
    has_the_op = rules.runtime_ops and rules.eight_bit_blocks
    return has_the_op and isinstance(layer, Dense) and eight_bit_blocks(layer).block > 0


def storage_forms(layer: Layer, rules: Rules) -> list[LayerPlan]:
    """The forms that a layer's weights may be stored in under `int4`, the smallest first."""
    if isinstance(layer, EmbeddingTable) and not rules.integer_tables:
        return []
    if isinstance(layer, Recurrent):
        return [WEIGHTS] if rules.runtime_ops else []
    needs_blocks = not rules.int4_by_channel or (bool(layer.within) and isinstance(layer, Dense))
    if needs_blocks and all(layer.depth % block for block in rules.int4_blocks):
        return [WEIGHTS]
    # Two of a row's weights share a byte.
    is_packable = isinstance(layer, EmbeddingTable) and layer.depth % 2 == 0
    return [INT4, WEIGHTS] if is_packable or isinstance(layer, Dense) else [WEIGHTS]


def _heads(layers: Mapping[str, Layer]) -> Iterator[str]:
    """The Convs whose result reaches a graph output without passing another layer."""
    owner = {
        node: layer
        for layer in layers.values()
        for node in layer.nodes
        if can_carry_out(layer.within)
    }
    # A body's own outputs count, since the walk does not enter bodies.
    waiting = [value.producer() for graph in set(map(graph_of, owner)) for value in graph.outputs]
    visited = set()
    while waiting:
        node = waiting.pop()
        if node is None or node in visited:
            continue
        visited.add(node)
        if node not in owner:
            waiting += node.predecessors() if node.op_type != "Shape" else []
        elif isinstance(owner[node], Convolution):
            yield owner[node].name


def _mixes_ranges(seen: TensorStatistics) -> bool:
    if seen.channel_low is None or seen.channel_high is None:
        return False
    low, high = seen.channel_low.astype(np.float64), seen.channel_high.astype(np.float64)
    spans, whole = high - low, max(high.max(), 0) - min(low.min(), 0)
    erased = (spans > ROUNDING_NOISE * whole) & (spans < _FEWEST_LEVELS * whole / STEPS)
    return bool(erased.any() or small_channels(np.maximum(high, -low)))
