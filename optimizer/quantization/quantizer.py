"""Builds the model that a plan describes. A search tries many, so shared work is remembered."""

import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.calibration.ranges import Range, choose_range
from fusewright.optimizer.calibration.statistics import (
    Statistics,
    TensorStatistics,
    collect_statistics,
)
from fusewright.optimizer.graph.extract import isolate
from fusewright.optimizer.graph.layers import Convolution, Dense, EmbeddingTable, Layer, find_layers
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.options import CalibrationMethod
from fusewright.optimizer.process.parallel import parallel_map
from fusewright.optimizer.quantization.balancing import balance
from fusewright.optimizer.quantization.equalization import Factors, equalize, find_factors
from fusewright.optimizer.quantization.half import write_half
from fusewright.optimizer.quantization.placement import place
from fusewright.optimizer.quantization.plan import (
    HALF,
    INT4,
    STATIC_BALANCED,
    WEIGHTS,
    Form,
    Kernel,
    Plan,
    Recovery,
    TensorPlan,
    balanced_name,
)
from fusewright.optimizer.quantization.relevance import with_irrelevant_values_clipped
from fusewright.optimizer.quantization.rounding import (
    NARROW,
    WIDE,
    Width,
    four_bits,
    round_to_nearest,
)
from fusewright.optimizer.quantization.rules import PORTABLE, Rules
from fusewright.optimizer.quantization.tied import store_once
from fusewright.optimizer.quantization.weights import LayerWeights, quantize_weights, rescaled
from fusewright.optimizer.quantization.writer import write_qdq
from fusewright.optimizer.runtimes.session import Feed

# A shallower layer spends much of its time in its epilogue.
_NARROW_FROM_DEPTH = 128
_RELEASED = "released.pickle"


@dataclass(frozen=True)
class FloatModel:
    """The fused model at one strength of equalization."""

    model: ir.Model
    layers: dict[str, Layer]
    factors: Factors


def calibrate(
    model: ir.Model,
    feeds: Iterable[Feed],
    expected_samples: int,
    scratch: Path,
    kinds: tuple[type[Layer], ...] = (Convolution, Dense),
) -> Statistics:
    """All that any plan may need to know about these kinds of layers in a fused model."""
    layers = [layer for layer in find_layers(model).values() if isinstance(layer, kinds)]
    axes = _channel_axes(model, layers)
    observed = with_irrelevant_values_clipped(model)
    return collect_statistics(observed, axes, layers, feeds, expected_samples, scratch)


def _channel_axes(model: ir.Model, layers: Collection[Layer]) -> dict[str, int | None]:
    """The tensors that some plan would quantize, with their channel axis where it is known."""
    convolutions = [layer for layer in layers if isinstance(layer, Convolution)]
    axes: dict[str, int | None] = {name_of(v): None for v in place(model, convolutions).tensors}
    for layer in convolutions:
        ends = {layer.input_name, *(name_of(node.outputs[0]) for node in layer.nodes)}
        axes.update(dict.fromkeys(ends & axes.keys(), 1))
        axes[name_of(layer.output)] = 1
    axes.update({layer.input_name: -1 for layer in layers if isinstance(layer, Dense)})
    return axes


def _width_of(layer: Layer, plan: Plan, rules: Rules) -> Width:
    if plan.format == "int4":
        is_int4 = plan.layers[layer.name] == INT4
        return four_bits(layer.depth, rules.int4_blocks) if is_int4 else WIDE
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
        tables: bool = False,
    ) -> None:
        self.rules = rules
        self.statistics = statistics
        self._feeds = feeds
        self._scratch = scratch
        self._fixed = fixed
        self._floats = {0.0: FloatModel(model, find_layers(model, tables), Factors({}, {}))}
        self._tensors = {0.0: statistics.tensors}
        self._weights: dict[tuple[str, Recovery, bool, Width], LayerWeights] = {}

    @property
    def layers(self) -> dict[str, Layer]:
        return self._floats[0.0].layers

    def float_model(self, equalization: float = 0.0) -> FloatModel:
        if equalization not in self._floats:
            plain = self._floats[0.0].model
            factors = find_factors(plain, self.statistics.tensors, equalization, self._fixed)
            model = equalize(plain, factors)
            self._floats[equalization] = FloatModel(model, find_layers(model), factors)
        return self._floats[equalization]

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
        for name in (name for name, form in plan.layers.items() if form == STATIC_BALANCED):
            rows = self.layers[name].input_name
            if balanced_name(rows) in plan.tensors:
                continue
            if input_map := balance(self.statistics.tensors[rows], self.statistics.moments[name]):
                ends, symmetric = input_map.range, self.rules.is_symmetric
                added[balanced_name(rows)] = TensorPlan.covering(*ends, "minmax", symmetric)
        return plan.model_copy(update={"tensors": plan.tensors | added}) if added else plan

    def missing_ranges(self, plan: Plan) -> list[str]:
        """The tensors that the plan quantizes without saying how."""
        plain = self.float_model()
        static = [
            plain.layers[name]
            for name, form in plan.layers.items()
            if form.precision == Form.STATIC
        ]
        convolutions = [layer for layer in static if isinstance(layer, Convolution)]
        placement = place(plain.model, convolutions, plan.float_nodes, self.rules)
        needed = [name_of(value) for value in placement.tensors]
        needed += [layer.input_name for layer in static]
        return [name for name in needed if name not in plan.tensors]

    def build(self, plan: Plan) -> ir.Model:
        self.prepare(plan)
        source = self.float_model(plan.recovery.equalization)
        return self.write(source.model, plan)

    def prepare(self, plan: Plan) -> None:
        """Round the weights that the plan needs, on all cores."""
        self.float_model(plan.recovery.equalization)
        rounded = [name for name in plan.quantized if plan.layers[name] not in (WEIGHTS, HALF)]
        parallel_map(lambda name: self._layer_weights(name, plan), rounded)

    def build_layer(self, name: str, plan: Plan) -> ir.Model:
        """One layer as a model of its own, from float inputs to a float output."""
        source = self.float_model(plan.recovery.equalization)
        alone = isolate(source.model, source.layers[name].nodes)
        return self.write(alone, plan)

    def release(self) -> None:
        """Move the covariances and the rounded weights to disk, until `restore`."""
        with (self._scratch / _RELEASED).open("wb") as file:
            pickle.dump((self.statistics.moments, self._weights), file, pickle.HIGHEST_PROTOCOL)
        self.statistics, self._weights = replace(self.statistics, moments={}), {}

    def restore(self) -> None:
        if (path := self._scratch / _RELEASED).exists():
            with path.open("rb") as file:
                moments, self._weights = pickle.load(file)
            self.statistics = replace(self.statistics, moments=moments)
            path.unlink()

    def write(self, model: ir.Model, plan: Plan) -> ir.Model:
        """A converted copy of the plan's float model, or of any part that keeps its names."""
        if plan.format == "fp16":
            return store_once(write_half(model, plan))
        plan = self.with_balanced_ranges(plan)
        written = write_qdq(model, plan, lambda name: self._layer_weights(name, plan), self.rules)
        return store_once(written) if plan.format == "int4" else written

    def _tensor_statistics(self, equalization: float) -> Mapping[str, TensorStatistics]:
        if equalization not in self._tensors:
            model = with_irrelevant_values_clipped(self.float_model(equalization).model)
            samples = self.statistics.samples
            axes = dict.fromkeys(self.statistics.tensors)
            again = collect_statistics(model, axes, [], self._feeds(), samples, self._scratch)
            self._tensors[equalization] = again.tensors
        return self._tensors[equalization]

    def _layer_weights(self, name: str, plan: Plan) -> LayerWeights:
        width = _width_of(self.layers[name], plan, self.rules)
        key = (name, self._recovery_of(name, plan), plan.layers[name].balanced, width)
        if key not in self._weights:
            self._weights[key] = self._round(name, plan, width)
        return self._weights[key]

    def _recovery_of(self, name: str, plan: Plan) -> Recovery:
        if isinstance(self.layers[name], EmbeddingTable):
            return Recovery()
        is_fitted = name not in plan.unexercised
        return plan.recovery if is_fitted else Recovery(equalization=plan.recovery.equalization)

    def _round(self, name: str, plan: Plan, width: Width) -> LayerWeights:
        source = self.float_model(plan.recovery.equalization)
        layer = source.layers[name]
        if isinstance(
            layer, EmbeddingTable
        ):  # Its rows meet in no sum, so none can make up for another.
            rounded = round_to_nearest(layer.matrix(), width)
            return LayerWeights(rounded.levels, rounded.scales.ravel(), layer.bias())
        moments, seen = self.statistics.moments[name], self.statistics.tensors[layer.input_name]
        input_map = balance(seen, moments) if plan.layers[name].balanced else None
        if (factors := source.factors.inputs.get(name)) is not None:
            moments = rescaled(moments, factors)
            input_map = input_map and replace(
                input_map, scale=input_map.scale / factors, shift=input_map.shift / factors
            )
        return quantize_weights(layer, moments, self._recovery_of(name, plan), input_map, width)
