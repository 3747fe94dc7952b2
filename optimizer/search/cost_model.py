"""Measures what each layer costs in each form: its time within the model, and its noise."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from fusewright.optimizer.graph.layers import Dense
from fusewright.optimizer.measure.latency import with_a_long_prompt
from fusewright.optimizer.measure.profile import pace_factor
from fusewright.optimizer.quantization.plan import FLOAT, Form, LayerPlan, Plan
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.conversions import conversion_ms_per_element, converted_elements
from fusewright.optimizer.search.forms import Variant
from fusewright.optimizer.search.frontier import Costs, Option
from fusewright.optimizer.search.preference import favouring_int8, multiplications
from fusewright.optimizer.search.sensitivity import Probe, measure_noise

_PRODUCTS_PER_CONVERSION = 16.0
# A kernel that fuses its epilogue converts there, without another trip to memory.
_FUSED_CONVERSION_SHARE = 0.25
# All weights in float32 count as this share of the float model's time.
_PRICE_OF_SIZE = 0.1
_BYTES = {Form.FLOAT: 4, Form.INT4: 0.6}


class CostModel:
    """`plan` has every layer that may be quantized in INT8.

    Where the target's layers cannot be timed, their multiplications are counted instead.
    """

    def __init__(self, plan: Plan, builder: Builder) -> None:
        self._plan = plan
        self._builder = builder
        layers = builder.quantizer.layers
        self.dense = [name for name in plan.quantized if isinstance(layers[name], Dense)]
        self.noise: dict[Probe, float] = {}
        self._ms: dict[Probe, float] = {}
        float_model = builder.quantizer.float_model().model
        self.is_timed = builder.job.runtime.guides_search
        self.float_ms: dict[str, float] = {}
        self._weights = {name: layer.size for name, layer in layers.items()}
        self._all_weights, self._all_ms = sum(self._weights.values()), 0.0
        if self.is_timed:
            self._float_path = builder.save(float_model)
            unit = conversion_ms_per_element(builder.job.scratch) / builder.job.options.threads
        else:
            unit = _PRODUCTS_PER_CONVERSION
        if builder.quantizer.rules.fuses_epilogues:
            unit *= _FUSED_CONVERSION_SHARE
        elements = converted_elements(float_model, layers, builder.quantizer.statistics.tensors)
        self._conversions = {pair: unit * count for pair, count in elements.items()}

    def add(
        self, variants: Iterable[Variant], *, is_rough: bool = False, is_needed: bool = True
    ) -> None:
        """Measure the layers of the plan in each of these variants, as `measure_noise` does."""
        plans = [self._plan.with_layers(variant) for variant in variants]
        probes = dict.fromkeys((name, p.layers[name]) for p in plans for name in p.quantized)
        new = [probe for probe in probes if probe not in self.noise]
        self.noise |= measure_noise(
            new, self._plan, self._builder, is_rough=is_rough, is_needed=is_needed
        )
        untimed = [
            plan
            for plan in plans
            if any(probe in self.noise and probe not in self._ms for probe in plan.layers.items())
        ]
        if self.is_timed and (untimed or not self.float_ms):
            self._time(untimed)

    def quiet_layers(self, noise: float) -> set[str]:
        """Those that together make no more than this much noise, in their first forms."""
        first = {n: its for (n, form), its in self.noise.items() if form == self._plan.layers[n]}
        order = sorted(first, key=first.__getitem__)
        sums = accumulate(first[name] for name in order)
        return {name for name, total in zip(order, sums, strict=True) if total <= noise}

    def sensitivity(self, name: str, form: LayerPlan) -> float | None:
        """In that form if it was measured, or else in the one that the layer would get first."""
        first = self._plan.layers.get(name, form)
        known = (self.noise.get((name, each)) for each in (form, first))
        return next((noise for noise in known if noise is not None), None)

    def saves_time(self, name: str) -> bool:
        """Whether the layer is faster in some INT8 form, leaving conversions aside."""
        return not self.is_timed or any(
            ms < self.float_ms.get(name, 0) for (its, _), ms in self._ms.items() if its == name
        )

    def _time(self, plans: Sequence[Plan]) -> None:
        paths = [self._float_path, *map(self._builder.path_of, plans)]
        profiler = self._builder.profiler
        profiler = replace(profiler, feeds=with_a_long_prompt(profiler.feeds))
        in_float, *in_int8 = profiler.compare(paths)
        self.float_ms = self.float_ms or in_float
        self._all_ms = sum(self.float_ms.values())
        pace = pace_factor(self.float_ms, in_float)
        for plan, times in zip(plans, in_int8, strict=True):
            for name in plan.quantized:
                self._ms.setdefault((name, plan.layers[name]), pace * times.get(name, 0.0))

    def size_ms(self, name: str, form: LayerPlan) -> float:
        """What a layer's bytes count as, so that of equally fast forms the smaller wins."""
        share = self._weights[name] * _BYTES.get(form.precision, 1) / (4 * self._all_weights)
        return _PRICE_OF_SIZE * share * self._all_ms

    def costs(self) -> Costs:
        options: dict[str, list[Option]] = defaultdict(list)
        for (name, form), noise in self.noise.items():
            ms = self._ms.get((name, form), 0.0) + self.size_ms(name, form)
            options[name].append(Option(form, ms, noise))
        if not self.is_timed:
            products = {name: multiplications(name, self._builder) for name in self._plan.layers}
            return favouring_int8(Costs(products, dict(options), self._conversions))
        float_ms = {
            name: self.float_ms.get(name, 0.0) + self.size_ms(name, FLOAT)
            for name in self._plan.layers
        }
        return Costs(float_ms, dict(options), self._conversions)
