"""Rebuilds the models of an earlier job from its plan.json, without a search."""

from collections.abc import Collection

from optimizer.errors import InvalidOptionsError
from optimizer.layers import Convolution, Dense, Layer
from optimizer.progress import Stage
from optimizer.quantization.eligibility import storage_forms
from optimizer.quantization.plan import MIDDLE, PLAN_REMEDY, Form, Plan, PlanFile
from optimizer.quantization.rules import Rules
from optimizer.search.findings import Findings
from optimizer.search.workbench import Workbench


def replay(stored: PlanFile, bench: Workbench) -> Findings:
    bench.job.tracker.start(Stage.QUANTIZE, "Rebuilding from the plan")
    findings = Findings(float_reasons=dict.fromkeys(bench.quantizer.layers, "the plan says so"))
    if stored.portable:
        findings.portable = [bench.attempt(_checked(stored.portable.for_the_runtime(), bench))]
    if stored.native and bench.job.options.builds_native:
        rebuilt = bench.attempt(_checked(stored.native, bench), native=True)
        findings.native = [rebuilt] if rebuilt.is_native else []
    return findings


def _checked(plan: Plan, bench: Workbench) -> Plan:
    layers, rules = bench.quantizer.layers, bench.quantizer.rules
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
    if missing := bench.quantizer.missing_ranges(plan):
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
