"""The forms that each layer may take in the search for INT8, and why some must stay in float."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fusewright.optimizer.graph.layers import Dense, EmbeddingTable, Layer, Recurrent
from fusewright.optimizer.quantization.eligibility import (
    NEVER_RUN,
    float_layers,
    float_nodes,
    may_be_blockwise,
    never_ran,
    unexercised_layers,
    unstorable_layers,
)
from fusewright.optimizer.quantization.plan import (
    BALANCED,
    BLOCKS,
    DYNAMIC,
    FLOAT,
    INT4,
    STATIC,
    STATIC_BALANCED,
    WEIGHTS,
    Form,
    LayerPlan,
    Plan,
    Recovery,
)
from fusewright.optimizer.quantization.quantizer import Quantizer
from fusewright.optimizer.search.builder import Builder

Variant = Mapping[str, LayerPlan]
"""Another form for some layers. All of them are timed in one model."""

_PER_TOKEN = LayerPlan(precision=Form.PER_TOKEN)
_PER_TOKEN_BALANCED = LayerPlan(precision=Form.PER_TOKEN, balanced=True)
_TOO_SMALL = "it is too small for 8 bits to save much"
_FEWEST_STORED_WEIGHTS = 1024
# Up to this many rows a call, a product waits for its weights more than it computes. On many,
# MatMulNBits is no faster than float.
_FEW_ROWS = 4
# Fewer weights than these stay in the cache, in float32 and in 8 bits.
FEWEST_BLOCKWISE_WEIGHTS, _FEWEST_INT4_WEIGHTS = 1_000_000, 8_000_000


@dataclass(frozen=True)
class Forms:
    plan: Plan
    """With each layer in the form that it tries first."""
    float_reasons: dict[str, str]
    rivals: Sequence[Variant]
    """They may be faster or smaller than the first forms, so they are always timed."""
    careful: Sequence[Variant]
    """More accurate, so worth measuring only where the first forms fall short. The best first."""
    storage: Variant = field(default_factory=dict)
    """For layers that end up computing in float: smaller, and as fast once the model is loaded."""


def find_forms(builder: Builder, untouchable: Mapping[str, str]) -> Forms:
    """`untouchable` has the reasons of layers that the search itself rules out."""
    job, quantizer = builder.job, builder.quantizer
    layers, rules, exclude = quantizer.layers, quantizer.rules, job.options.exclude
    seen = quantizer.statistics.tensors
    unfitted = unfitted_layers(builder)
    reasons = {n: why for n, why in unfitted.items() if _first_form(layers[n], quantizer) == STATIC}
    reasons |= {**untouchable, **float_layers(layers, seen, exclude, rules)}
    unstorable = {n: _TOO_SMALL for n in layers if layers[n].size < _FEWEST_STORED_WEIGHTS}
    if job.options.precision == "auto":  # Size alone is not worth an error that nothing checks.
        unstorable |= {name: why for name, why in reasons.items() if why == NEVER_RUN}
    unstorable |= {**untouchable, **unstorable_layers(layers, exclude, rules)}
    # A table computes nothing, so all that counts is whether it can be stored.
    tables = [name for name, layer in layers.items() if isinstance(layer, EmbeddingTable)]
    reasons = {name: why for name, why in reasons.items() if name not in tables}
    reasons |= {name: unstorable[name] for name in tables if name in unstorable}
    plan = Plan(
        recovery=Recovery(),
        layers={n: FLOAT if n in reasons else _first_form(x, quantizer) for n, x in layers.items()},
        float_nodes=float_nodes(quantizer.float_model().model, seen, exclude, builder.unexercised),
        unexercised=list(unfitted),
        integer_gates=True,
        compact_blocks=rules.runtime_ops,
        tensors=quantizer.ranges(job.options.calibration_method, 0),
    )
    storage = {n: WEIGHTS for n in (layers if rules.runtime_ops else tables) if n not in unstorable}
    dense = [n for n, layer in layers.items() if isinstance(layer, Dense) and n not in reasons]
    rivals, careful = _dense_variants(dense, unfitted, builder) if dense else ([], [])
    if dense and job.workload.decoder and rules.dynamic_scales:
        plan = plan.with_layers(
            {n: _decoder_form(layers[n], n in unfitted, quantizer) for n in dense}
        )
    return Forms(plan, reasons, [*filter(None, rivals)], [*filter(None, careful)], storage)


def unfitted_layers(builder: Builder) -> dict[str, str]:
    """Why nothing may be fitted to the samples, by layer."""
    layers, ran = builder.quantizer.layers, builder.quantizer.bodies_that_ran
    return unexercised_layers(layers, builder.unexercised) | {
        name: NEVER_RUN
        for name, layer in layers.items()
        if any(never_ran(each, ran) for each in layer.with_twins)
    }


def _first_form(layer: Layer, quantizer: Quantizer) -> LayerPlan:
    if isinstance(layer, EmbeddingTable):
        return WEIGHTS
    is_dynamic = isinstance(layer, Dense | Recurrent) and quantizer.rules.dynamic_scales
    return DYNAMIC if is_dynamic else STATIC


def _decoder_form(layer: Layer, is_unfitted: bool, quantizer: Quantizer) -> LayerPlan:
    """A text's first token has activations a hundred times the others', in a few channels."""
    precision = Form.PER_TOKEN if _most_rows(layer, quantizer) > 1 else Form.DYNAMIC
    return LayerPlan(precision=precision, balanced=not is_unfitted)


def _dense_variants(
    names: Sequence[str], unfitted: Mapping[str, str], builder: Builder
) -> tuple[list[Variant], list[Variant]]:
    """The rivals, and the careful forms."""
    layers, rules = builder.quantizer.layers, builder.quantizer.rules

    def all_as(form: LayerPlan, among: Sequence[str] = names) -> Variant:
        """A layer that the samples did not exercise takes the nearest form that fits nothing."""
        fits_nothing = _PER_TOKEN if form.precision == Form.PER_TOKEN else DYNAMIC
        return {name: fits_nothing if name in unfitted else form for name in among}

    if not rules.dynamic_scales:
        return [], [all_as(STATIC_BALANCED)]
    several_rows = [name for name in names if _most_rows(layers[name], builder.quantizer) > 1]
    careful = [all_as(form, several_rows) for form in (_PER_TOKEN, _PER_TOKEN_BALANCED)]
    careful.insert(0, all_as(BALANCED))
    static = all_as(STATIC)
    if builder.job.workload.decoder:  # It starts from the most careful of these forms.
        static, careful = {}, []
    job = builder.job
    is_timed = job.options.precision == "auto" and job.runtime.guides_search
    # A decoder takes a token at a time, though its largest sample is a whole prompt.
    takes_steps = is_timed and job.workload.takes_steps
    streamed = [
        name
        for name in names
        if may_be_blockwise(layers[name], rules)
        and (takes_steps or _most_rows(layers[name], builder.quantizer) <= _FEW_ROWS)
    ]
    weights = sum(layers[name].size for name in streamed)
    computing = (layer for layer in layers.values() if not isinstance(layer, EmbeddingTable))
    if weights < max(FEWEST_BLOCKWISE_WEIGHTS, sum(layer.size for layer in computing) / 2):
        return [static], careful
    if not is_timed:
        return [static], [dict.fromkeys(streamed, BLOCKS), *careful]
    # On few rows a fixed scale saves no time, while blocks cost little.
    rivals: list[Variant] = [{**static, **dict.fromkeys(streamed, BLOCKS)}]
    if weights >= _FEWEST_INT4_WEIGHTS:
        rivals.append(dict.fromkeys(streamed, INT4))
    return rivals, careful


def _most_rows(layer: Layer, quantizer: Quantizer) -> float:
    """In one call. Calibration joins the rounds of a loop, and so counts too many there."""
    seen = quantizer.statistics.tensors.get(layer.input_name)
    return seen.elements / layer.depth if seen else math.inf
