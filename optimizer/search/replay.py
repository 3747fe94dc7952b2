"""Rebuilds the models of an earlier job from its plan.json, without a search."""

from collections.abc import Collection

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.graph.layers import Convolution, Dense, Layer
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.quantization.eligibility import storage_forms
from fusewright.optimizer.quantization.plan import MIDDLE, PLAN_REMEDY, Form, Plan, PlanFile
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
    if odd := sorted(plan.layers.keys() ^ layers.keys()):
        side = "model" if odd[0] in layers else "plan"
        raise InvalidOptionsError(f"Only the {side} has a layer '{odd[0]}'. {PLAN_REMEDY}")
    for name, layer in plan.layers.items():
        allowed = {Form.FLOAT, *_forms_of(layers[name], plan, rules)}
        is_dynamic = layer.precision in (Form.DYNAMIC, Form.PER_TOKEN)
        is_static_dense = layer.precision == Form.STATIC and isinstance(layers[name], Dense)
        if layer.precision not in allowed or (
            layer.balanced and not (is_dynamic or is_static_dense)
        ):
            raise InvalidOptionsError(
                f"In the plan, layer '{name}' has a form that a {layers[name].node.op_type} cannot "
                f"take. Its precision may be {', '.join(sorted(allowed))}; "
                "only dynamic forms, and MatMuls that compute in INT8, may be balanced."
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


def _forms_of(layer: Layer, plan: Plan, rules: Rules) -> Collection[Form]:
    if plan.format == "fp16":
        return [Form.HALF]
    if plan.format == "int4":
        return [form.precision for form in storage_forms(layer, rules)]
    forms = [Form.WEIGHTS, *([Form.STATIC] if isinstance(layer, Convolution | Dense) else [])]
    if rules.dynamic_scales and isinstance(layer, Dense):
        return [*forms, Form.DYNAMIC, Form.PER_TOKEN]
    return [*forms, Form.DYNAMIC] if rules.dynamic_scales and layer.is_pointwise else forms
