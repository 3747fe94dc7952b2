"""Rebuilds the models of an earlier job from its plan.json, without a search."""

from collections.abc import Collection, Mapping

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.graph.layers import Convolution, Dense, Layer, Recurrent
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.quantization.eligibility import (
    may_be_blockwise,
    storage_forms,
    why_no_kernel,
)
from fusewright.optimizer.quantization.plan import (
    FLOAT,
    HALF,
    MIDDLE,
    PLAN_REMEDY,
    Form,
    Plan,
    PlanFile,
)
from fusewright.optimizer.quantization.recurrent import has_dynamic_form
from fusewright.optimizer.quantization.rules import Rules
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.result import SearchResult


def replay(stored: PlanFile, builder: Builder) -> SearchResult:
    builder.job.tracker.start(Stage.QUANTIZE, "Rebuilding from the plan")
    result = SearchResult(float_reasons=dict.fromkeys(builder.quantizer.layers, "the plan says so"))
    if stored.portable:
        result.portable = [builder.attempt(_checked(stored.portable.for_the_runtime(), builder))]
    if stored.native and builder.job.options.builds_native:
        rebuilt = builder.attempt(_checked(stored.native, builder), native=True)
        result.native = [rebuilt] if rebuilt.is_native else []
    return result


def _checked(plan: Plan, builder: Builder) -> Plan:
    layers, rules = builder.quantizer.layers, builder.quantizer.rules
    plan = _for_these_layers(plan, layers)
    for name, layer in plan.layers.items():
        allowed = {Form.FLOAT, *_forms_of(layers[name], plan, rules)}
        is_dynamic = layer.precision in (Form.DYNAMIC, Form.PER_TOKEN)
        is_static_dense = layer.precision == Form.STATIC and isinstance(layers[name], Dense)
        may_balance = (is_dynamic or is_static_dense) and not isinstance(layers[name], Recurrent)
        if layer.precision not in allowed or (layer.balanced and not may_balance):
            raise InvalidOptionsError(
                f"In the plan, layer '{name}' has a form that a {layers[name].node.op_type} cannot "
                f"take. Its precision may be {', '.join(sorted(allowed))}; "
                "only a dynamic Conv, and a static or dynamic MatMul, may be balanced."
            )
    if missing := builder.quantizer.missing_ranges(plan):
        raise InvalidOptionsError(f"The plan has no range for tensor '{missing[0]}'. {PLAN_REMEDY}")
    off_centre = [name for name, tensor in plan.tensors.items() if tensor.zero_point != MIDDLE]
    if rules.is_symmetric and off_centre:
        raise InvalidOptionsError(
            f"In the plan, tensor '{off_centre[0]}' is not symmetric, as this target needs. "
            f"Set its zero_point to {MIDDLE}, which is 0 in int8."
        )
    return plan


def _for_these_layers(plan: Plan, layers: Mapping[str, Layer]) -> Plan:
    """A plan of an earlier release lacks the kinds of layers that it did not search."""
    stands_for = {each.name: name for name, layer in layers.items() for each in layer.with_twins}
    if odd := sorted(plan.layers.keys() - stands_for.keys()):
        raise InvalidOptionsError(f"Only the plan has a layer '{odd[0]}'. {PLAN_REMEDY}")
    forms = dict.fromkeys(layers, FLOAT)
    if plan.format == "fp16":  # It did convert these, as nodes between its layers.
        recurrent = (n for n, x in layers.items() if isinstance(x, Recurrent) and not x.within)
        forms |= {name: HALF for name in recurrent if name not in plan.float_nodes}
    forms |= {stands_for[name]: form for name, form in plan.layers.items()}
    unexercised = [stands_for.get(name, name) for name in plan.unexercised]
    return plan.model_copy(update={"layers": forms, "unexercised": unexercised})


def _forms_of(layer: Layer, plan: Plan, rules: Rules) -> Collection[Form]:
    if plan.format == "fp16":
        return [Form.HALF]
    stored = [form.precision for form in storage_forms(layer, rules)]
    if plan.format == "int4":
        return stored
    is_dense = isinstance(layer, Dense)
    is_stepped = isinstance(layer, Recurrent) and rules.runtime_ops and has_dynamic_form(layer)
    possible = {
        Form.WEIGHTS: Form.WEIGHTS in stored,
        Form.STATIC: isinstance(layer, Convolution | Dense) and not why_no_kernel(layer, rules),
        Form.DYNAMIC: rules.dynamic_scales and (is_dense or is_stepped or layer.is_pointwise),
        Form.PER_TOKEN: rules.dynamic_scales and is_dense,
        Form.BLOCKS: may_be_blockwise(layer, rules),
        Form.INT4: may_be_blockwise(layer, rules),
    }
    return [form for form, is_possible in possible.items() if is_possible]
