"""Builds the model that a plan describes. A search tries many, so shared work is remembered."""

import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.calibration.moments import Moments
from fusewright.optimizer.calibration.ranges import Range, choose_range
from fusewright.optimizer.calibration.statistics import (
    Statistics,
    TensorStatistics,
    collect_statistics,
)
from fusewright.optimizer.graph.bodies import can_carry_out
from fusewright.optimizer.graph.extract import isolate
from fusewright.optimizer.graph.layers import (
    Convolution,
    Dense,
    EmbeddingTable,
    Layer,
    Recurrent,
    every_layer,
)
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.options import CalibrationMethod
from fusewright.optimizer.process.parallel import parallel_map
from fusewright.optimizer.quantization.balancing import balance
from fusewright.optimizer.quantization.eligibility import bodies_that_ran, eight_bit_blocks
from fusewright.optimizer.quantization.equalization import Factors, equalize, find_factors
from fusewright.optimizer.quantization.half import write_half
from fusewright.optimizer.quantization.placement import place, placeable
from fusewright.optimizer.quantization.plan import (
    BLOCKS,
    FLOAT,
    HALF,
    INT4,
    STATIC_BALANCED,
    WEIGHTS,
    Form,
    Kernel,
    LayerPlan,
    Plan,
    Recovery,
    TensorPlan,
    balanced_name,
)
from fusewright.optimizer.quantization.relevance import with_irrelevant_values_clipped
from fusewright.optimizer.quantization.rounding import (
    NARROW,
    SAFE,
    WIDE,
    Width,
    four_bits,
    six_bits,
)
from fusewright.optimizer.quantization.rules import PORTABLE, Rules
from fusewright.optimizer.quantization.tied import find_sharers, store_once, with_twins_joined
from fusewright.optimizer.quantization.weight_store import WeightStore
from fusewright.optimizer.quantization.weights import (
    InputMap,
    LayerWeights,
    pooled,
    quantize_weights,
    round_matrix,
)
from fusewright.optimizer.quantization.writer import has_dequantizer, write_qdq
from fusewright.optimizer.runtimes.session import Feed

# A shallower layer spends much of its time in its epilogue.
_NARROW_FROM_DEPTH = 128
# A scale for each shorter row of a table would add a tenth to its size.
_SHORTEST_SCALED_ROW = 40
_RELEASED = "released.pickle"


@dataclass(frozen=True)
class FloatModel:
    """The fused model at one strength of equalization."""

    model: ir.Model
    layers: dict[str, Layer]
    """Without those that are another's twin."""
    factors: Factors
    sharers: Mapping[str, tuple[Layer, ...]]
    """For every layer, all that have its weights. They are rounded together."""


@dataclass(frozen=True)
class _Rounding:
    """One way to round the weights of the layer with this name, and of its sharers."""

    name: str
    width: Width
    recovery: Recovery
    balanced: bool = False
    only_stored: bool = False
    one_scale: bool = False
    packed: bool = False


def calibrate(
    model: ir.Model,
    feeds: Iterable[Feed],
    expected_samples: int,
    scratch: Path,
    kinds: tuple[type[Layer], ...] = (Convolution, Dense),
    longest_span: int | None = None,
) -> Statistics:
    """All that any plan may need to know about these kinds of layers in a fused model."""
    every = [*every_layer(model).values()]
    in_reach = [layer for layer in every if can_carry_out(layer.within)]
    layers = [layer for layer in in_reach if isinstance(layer, kinds)]
    # One result of each body shows whether any sample runs it.
    witnesses = {x.node.graph: name_of(x.output) for x in reversed(in_reach) if x.within}
    sequences = (layer.input_name for layer in in_reach if isinstance(layer, Recurrent))
    axes = dict.fromkeys([*witnesses.values(), *sequences]) | _channel_axes(model, layers)
    observed = with_irrelevant_values_clipped(model)
    found = collect_statistics(
        observed, axes, layers, feeds, expected_samples, scratch, longest_span
    )
    hidden = _channel_axes(model, [x for x in every if not can_carry_out(x.within)])
    return replace(found, tensors={name: TensorStatistics() for name in hidden} | found.tensors)


def _channel_axes(model: ir.Model, layers: Collection[Layer]) -> dict[str, int | None]:
    """The tensors that some plan would quantize, with their channel axis where it is known."""
    convolutions = [layer for layer in layers if isinstance(layer, Convolution)]
    axes: dict[str, int | None] = dict.fromkeys(map(name_of, placeable(model, convolutions)))
    for layer in convolutions:
        ends = {layer.input_name, *(name_of(node.outputs[0]) for node in layer.nodes)}
        axes.update(dict.fromkeys(ends & axes.keys(), 1))
        axes[name_of(layer.output)] = 1
    axes.update({layer.input_name: -1 for layer in layers if isinstance(layer, Dense)})
    return axes


def _width_of(layer: Layer, form: LayerPlan, plan: Plan, rules: Rules) -> Width:
    if form == INT4:
        return four_bits(layer.depth, rules.int4_blocks, plan.compact_blocks)
    if form == BLOCKS:
        return six_bits(layer.depth) if plan.six_bit_blocks else eight_bit_blocks(layer)
    if form == WEIGHTS:
        may_saturate = plan.format == "int8" and has_dequantizer(layer, plan, rules)
        return rules.weights if may_saturate and not isinstance(layer, EmbeddingTable) else WIDE
    if layer.is_depthwise:
        return WIDE if plan.wide_depthwise else rules.weights
    gains = layer.depth >= _NARROW_FROM_DEPTH and plan.kernels.get(layer.name) != Kernel.WINOGRAD
    return NARROW if plan.narrow_weights and gains else rules.weights


class Quantizer:
    """`feeds` yields the calibration samples again; `fixed` names tensors that are judged."""

    def __init__(
        self,
        model: ir.Model,
        statistics: Statistics,
        feeds: Callable[[], Iterable[Feed]],
        scratch: Path,
        fixed: Collection[str] = (),
        rules: Rules = PORTABLE,
    ) -> None:
        self.rules = rules
        self.statistics = statistics
        self._feeds = feeds
        self._scratch = scratch
        self._fixed = fixed
        self._floats = {0.0: self._with_layers(model, Factors({}, {}))}
        self._tensors = {0.0: statistics.tensors}
        self._weights = WeightStore(scratch)

    @property
    def layers(self) -> dict[str, Layer]:
        return self._floats[0.0].layers

    @cached_property
    def bodies_that_ran(self) -> set[ir.Graph]:
        """Of the plain float model."""
        every = (each for layer in self.layers.values() for each in layer.with_twins)
        return bodies_that_ran(every, self.statistics.tensors)

    def float_model(self, equalization: float = 0.0) -> FloatModel:
        if equalization not in self._floats:
            plain = self._floats[0.0].model
            factors = find_factors(plain, self.statistics.tensors, equalization, self._fixed)
            self._floats[equalization] = self._with_layers(equalize(plain, factors), factors)
        return self._floats[equalization]

    def _with_layers(self, model: ir.Model, factors: Factors) -> FloatModel:
        layers = every_layer(model)
        sharers = find_sharers(layers.values())
        bodies = bodies_that_ran(layers.values(), self.statistics.tensors)
        joined = with_twins_joined(layers, sharers, lambda layer: layer.node.graph in bodies)
        return FloatModel(model, joined, factors, sharers)

    def ranges(self, method: CalibrationMethod, equalization: float) -> dict[str, TensorPlan]:
        """Parameters for every tensor that can be quantized."""
        seen = {n: t for n, t in self._tensor_statistics(equalization).items() if not t.has_masks}
        symmetric = self.rules.is_symmetric

        def choose(tensor: TensorStatistics) -> tuple[Range, str]:
            even, odd = (half.mirrored() if symmetric else half for half in tensor.halves)
            return choose_range((even, odd), method)

        chosen = parallel_map(choose, seen.values())
        return {
            name: TensorPlan.covering(*ends, how, symmetric)
            for name, (ends, how) in zip(seen, chosen, strict=True)
        }

    def with_balanced_ranges(self, plan: Plan) -> Plan:
        """Adds the ranges that balanced static layers quantize by, where the plan has none."""
        added = {}
        for layer in self._layers_in(plan, lambda form: form == STATIC_BALANCED):
            if balanced_name(rows := layer.input_name) in plan.tensors:
                continue
            if input_map := self._input_map(self.float_model().sharers[layer.name]):
                ends, symmetric = input_map.range, self.rules.is_symmetric
                added[balanced_name(rows)] = TensorPlan.covering(*ends, "minmax", symmetric)
        return plan.model_copy(update={"tensors": plan.tensors | added}) if added else plan

    def settled(self, plan: Plan) -> Plan:
        """The plan as it should be delivered.

        Storing weights in 8 bits saves nothing where another layer keeps them in float. A
        quantized layer that stayed listed under `int16` would round if a user set it to float.
        """
        quantized = set(self._with_twins(plan).quantized)
        plan = plan.model_copy(update={"int16": [n for n in plan.int16 if n not in quantized]})
        forms, sharers = self._with_twins(plan).layers, self.float_model().sharers
        needless = [
            name
            for name, form in plan.layers.items()
            if form == WEIGHTS and any(forms.get(x.name, FLOAT) == FLOAT for x in sharers[name])
        ]
        return self.with_balanced_ranges(plan.with_layers(dict.fromkeys(needless, FLOAT)))

    def missing_ranges(self, plan: Plan) -> list[str]:
        """The tensors that the plan quantizes without saying how."""
        plain = self.float_model()
        static = self._layers_in(plan, lambda form: form.precision == Form.STATIC)
        convolutions = [layer for layer in static if isinstance(layer, Convolution)]
        placement = place(
            plain.model, convolutions, plan.float_nodes, self.rules, plan.integer_gates
        )
        needed = [name_of(value) for value in placement.tensors]
        needed += [layer.input_name for layer in static]
        return [name for name in needed if name not in plan.tensors]

    def build(self, plan: Plan) -> ir.Model:
        self.prepare(plan)
        source = self.float_model(plan.recovery.equalization)
        return self.write(source.model, plan)

    def prepare(self, plan: Plan) -> None:
        """Round the weights that the plan needs, on all cores."""
        plan = self._with_twins(plan)
        layers = self._layers_in(plan, lambda form: form not in (FLOAT, HALF))
        needed = (self._rounding(x.name, plan) for x in layers if not isinstance(x, Recurrent))
        parallel_map(self._ensure, dict.fromkeys(needed))

    def build_layer(self, name: str, plan: Plan) -> ir.Model:
        """One layer as a model of its own, from float inputs to a float output."""
        source = self.float_model(plan.recovery.equalization)
        alone = isolate(source.model, source.layers[name].nodes)
        return self.write(alone, plan)

    def release(self) -> None:
        """Move the covariances to disk, until `restore`."""
        with (self._scratch / _RELEASED).open("wb") as file:
            pickle.dump(self.statistics.moments, file, pickle.HIGHEST_PROTOCOL)
        self.statistics = replace(self.statistics, moments={})

    def restore(self) -> None:
        if (path := self._scratch / _RELEASED).exists():
            with path.open("rb") as file:
                self.statistics = replace(self.statistics, moments=pickle.load(file))
            path.unlink()

    def write(self, model: ir.Model, plan: Plan) -> ir.Model:
        """A converted copy of the plan's float model, or of any part that keeps its names."""
        plan = self._with_twins(self.with_balanced_ranges(plan))
        if plan.format == "fp16":
            return store_once(write_half(model, plan))
        written = write_qdq(model, plan, lambda name: self._layer_weights(name, plan), self.rules)
        is_tied = any(len(each) > 1 for each in self.float_model().sharers.values())
        return store_once(written) if is_tied else written

    def _layers_in(self, plan: Plan, is_wanted: Callable[[LayerPlan], bool]) -> list[Layer]:
        """Those whose form is wanted, and their twins."""
        wanted = (x for name, x in self.layers.items() if is_wanted(plan.layers.get(name, FLOAT)))
        return [each for layer in wanted for each in layer.with_twins]

    def _with_twins(self, plan: Plan) -> Plan:
        layers = self.layers.items()
        return plan.with_layers(
            {twin.name: plan.layers.get(name, FLOAT) for name, x in layers for twin in x.twins}
        )

    def _tensor_statistics(self, equalization: float) -> Mapping[str, TensorStatistics]:
        if equalization not in self._tensors:
            model = with_irrelevant_values_clipped(self.float_model(equalization).model)
            samples = self.statistics.samples
            axes = dict.fromkeys(n for n, seen in self.statistics.tensors.items() if seen.elements)
            again = collect_statistics(model, axes, [], self._feeds(), samples, self._scratch)
            self._tensors[equalization] = self.statistics.tensors | again.tensors
        return self._tensors[equalization]

    def _layer_weights(self, name: str, plan: Plan) -> LayerWeights:
        rounding = self._rounding(name, plan)
        self._ensure(rounding)
        weights = self._weights[rounding]
        sharers = self.float_model(plan.recovery.equalization).sharers[name]
        layer = next(each for each in sharers if each.name == name)
        if rounding.only_stored or layer is sharers[0]:
            return weights
        return replace(weights, bias=weights.bias - sharers[0].bias() + layer.bias())

    def _rounding(self, name: str, plan: Plan) -> _Rounding:
        plain = Recovery(equalization=plan.recovery.equalization)
        sharers = self.float_model(plain.equalization).sharers[name]
        layer, form = next(each for each in sharers if each.name == name), plan.layers[name]
        has_table = plan.format == "int8" and isinstance(sharers[-1], EmbeddingTable)
        if has_table and isinstance(layer, EmbeddingTable):
            for product in (each for each in sharers if isinstance(each, Dense)):
                if plan.layers.get(product.name, FLOAT) not in (FLOAT, INT4):
                    return self._rounding(product.name, plan)
        width = _width_of(layer, form, plan, self.rules)
        if form == WEIGHTS or isinstance(layer, EmbeddingTable):
            is_short = has_table and len(sharers) == 1 and layer.depth < _SHORTEST_SCALED_ROW
            return _Rounding(sharers[0].name, width, plain, only_stored=True, one_scale=is_short)
        is_shared = sum(not isinstance(each, EmbeddingTable) for each in sharers) > 1
        if width == WIDE and self.rules.runtime_ops and (is_shared or layer.within):
            # The runtime's setting against saturation fails on shared weights, and misses bodies.
            width = SAFE
        is_fitted = not any(each.name in plan.unexercised for each in sharers)
        recovery = plan.recovery if is_fitted else plain
        is_packed = form in (BLOCKS, INT4) and not has_dequantizer(layer, plan, self.rules)
        return _Rounding(sharers[0].name, width, recovery, form.balanced, packed=is_packed)

    def _ensure(self, rounding: _Rounding) -> None:
        self._weights.ensure(rounding, lambda: self._round(rounding))

    def _round(self, how: _Rounding) -> LayerWeights:
        source = self.float_model(how.recovery.equalization)
        sharers = source.sharers[how.name]
        if how.one_scale:
            matrix = sharers[0].by_channel()
            whole = LayerWeights(*round_matrix(matrix.reshape(1, -1, 1), how.width))
            return replace(whole, levels=whole.levels.reshape(matrix.shape))
        if how.only_stored:
            return LayerWeights(*round_matrix(sharers[0].by_channel(), how.width))
        moments = self._moments(sharers)
        input_map = self._input_map(sharers) if how.balanced else None
        if moments and (factors := source.factors.inputs.get(how.name)) is not None:
            moments = moments.rescaled(factors)
            input_map = input_map and replace(
                input_map, scale=input_map.scale / factors, shift=input_map.shift / factors
            )
        weights = quantize_weights(sharers[0], moments, how.recovery, input_map, how.width)
        return weights.packed(how.width) if how.packed else weights

    def _moments(self, layers: Iterable[Layer]) -> Moments | None:
        known = self.statistics.moments
        return pooled([known[layer.name] for layer in layers if layer.name in known])

    def _input_map(self, layers: Collection[Layer]) -> InputMap | None:
        seen, moments = self.statistics.tensors, self._moments(layers)
        inputs = [seen[layer.input_name] for layer in layers if layer.input_name in seen]
        return balance(inputs, moments) if moments else None
