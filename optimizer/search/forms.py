"""The forms that each layer may take in the search for INT8, and why some must stay in float."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fusewright.optimizer.graph.layers import Dense
from fusewright.optimizer.quantization.eligibility import (
    float_layers,
    float_nodes,
    unexercised_layers,
)
from fusewright.optimizer.quantization.plan import (
    BALANCED,
    DYNAMIC,
    FLOAT,
    STATIC,
    STATIC_BALANCED,
    Form,
    LayerPlan,
    Plan,
    Recovery,
)
from fusewright.optimizer.search.builder import Builder

Variant = Mapping[str, LayerPlan]
"""Another form for some layers. All of them are timed in one model."""

_PER_TOKEN = LayerPlan(precision=Form.PER_TOKEN)
_PER_TOKEN_BALANCED = LayerPlan(precision=Form.PER_TOKEN, balanced=True)


@dataclass(frozen=True)
class Forms:
    plan: Plan
    """With each layer in the form that it tries first."""
    float_reasons: dict[str, str]
    rivals: Sequence[Variant]
    """They may be faster or smaller than the first forms, so they are always timed."""
    careful: Sequence[Variant]
    """More accurate, so worth measuring only where the first forms fall short. The best first."""


def find_forms(builder: Builder, untouchable: Mapping[str, str]) -> Forms:
    """`untouchable` has the reasons of layers that the search itself rules out."""
    job, quantizer = builder.job, builder.quantizer
    seen, exclude = quantizer.statistics.tensors, job.options.exclude
    unfitted = unexercised_layers(quantizer.layers, builder.unexercised)
    can_scale_itself = quantizer.rules.dynamic_scales
    reasons = {
        name: why
        for name, why in unfitted.items()
        if not (can_scale_itself and isinstance(quantizer.layers[name], Dense))
    }
    reasons |= {**untouchable, **float_layers(quantizer.layers, seen, exclude, quantizer.rules)}
    dense = [n for n, x in quantizer.layers.items() if isinstance(x, Dense) and n not in reasons]

    def dense_as(form: LayerPlan) -> Variant:
        """A layer that the samples did not exercise takes the nearest form that fits nothing."""
        fits_nothing = _PER_TOKEN if form.precision == Form.PER_TOKEN else DYNAMIC
        return {name: fits_nothing if name in unfitted else form for name in dense}

    plan = Plan(
        recovery=Recovery(),
        layers={name: FLOAT if name in reasons else STATIC for name in quantizer.layers},
        float_nodes=float_nodes(quantizer.float_model().model, seen, exclude, builder.unexercised),
        unexercised=list(unfitted),
        tensors=quantizer.ranges(job.options.calibration_method, 0),
    )
    if not dense:
        return Forms(plan, reasons, [], [])
    if not can_scale_itself:
        return Forms(plan, reasons, [], [dense_as(STATIC_BALANCED)])
    careful = [dense_as(form) for form in (BALANCED, _PER_TOKEN, _PER_TOKEN_BALANCED)]
    return Forms(plan.with_layers(dense_as(DYNAMIC)), reasons, [dense_as(STATIC)], careful)
