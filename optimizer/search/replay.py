"""Rebuilds the models of an earlier job from its plan.json, without a search."""

from optimizer.errors import InvalidOptionsError
from optimizer.layers import Convolution, Dense
from optimizer.progress import Stage
from optimizer.quantization.plan import PLAN_REMEDY, Form, Plan, PlanFile
from optimizer.search.search import Findings
from optimizer.search.workbench import Workbench

_FORMS = {Convolution: {Form.STATIC}, Dense: {Form.STATIC, Form.DYNAMIC, Form.PER_TOKEN}}


def replay(stored: PlanFile, bench: Workbench) -> Findings:
    bench.job.tracker.start(Stage.QUANTIZE, "Rebuilding from the plan")
    findings = Findings(float_reasons=dict.fromkeys(bench.quantizer.layers, "the plan says so"))
    if stored.portable:
        findings.portable = [bench.attempt(_checked(stored.portable.for_the_runtime(), bench))]
    if stored.native and bench.job.options.native:
        rebuilt = bench.attempt(_checked(stored.native, bench), native=True)
        findings.native = [rebuilt] if rebuilt.is_native else []
    return findings


def _checked(plan: Plan, bench: Workbench) -> Plan:
    layers = bench.quantizer.layers
    if odd := sorted(plan.layers.keys() ^ layers.keys()):
        side = "model" if odd[0] in layers else "plan"
        raise InvalidOptionsError(f"Only the {side} has a layer '{odd[0]}'. {PLAN_REMEDY}")
    for name, layer in plan.layers.items():
        allowed = {Form.FLOAT, Form.WEIGHTS, *_FORMS.get(type(layers[name]), ())}
        allowed |= {Form.DYNAMIC} if layers[name].is_pointwise else set()
        is_dynamic = layer.precision in (Form.DYNAMIC, Form.PER_TOKEN)
        if layer.precision not in allowed or (layer.balanced and not is_dynamic):
            raise InvalidOptionsError(
                f"In the plan, layer '{name}' has a form that a {layers[name].node.op_type} cannot "
                f"take. Its precision may be {', '.join(sorted(allowed))}; "
                "only dynamic forms may be balanced."
            )
    if missing := bench.quantizer.missing_ranges(plan):
        raise InvalidOptionsError(f"The plan has no range for tensor '{missing[0]}'. {PLAN_REMEDY}")
    return plan
