"""From a calibrated model to the INT8 candidates that are worth timing, portable and native."""

from collections.abc import Sequence

from fusewright.optimizer.findings import KernelsRefused, TooLittleInInt8
from fusewright.optimizer.graph.layers import Dense
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.quantization.eligibility import (
    float_layers,
    float_nodes,
    unexercised_layers,
    unstorable_layers,
)
from fusewright.optimizer.quantization.plan import (
    BALANCED,
    DYNAMIC,
    FLOAT,
    STATIC,
    STATIC_BALANCED,
    WEIGHTS,
    Form,
    LayerPlan,
    Plan,
    Recovery,
)
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.search.bisection import descend, distinct, finalists
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.cost_model import CostModel
from fusewright.optimizer.search.native import search_native
from fusewright.optimizer.search.preference import as_asked, may_win_untimed
from fusewright.optimizer.search.recovery import Recoverer
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.search.safer_plans import SaferPlans

# Slower and more accurate than the plain ones, so worth measuring only where those fall short.
_CAREFUL_FORMS = (
    LayerPlan(precision=Form.PER_TOKEN),
    BALANCED,
    LayerPlan(precision=Form.PER_TOKEN, balanced=True),
)


def search(builder: Builder) -> SearchResult:
    job, quantizer = builder.job, builder.quantizer
    job.tracker.start(Stage.QUANTIZE, "Quantizing")
    seen, exclude = quantizer.statistics.tensors, job.options.exclude
    unfitted = unexercised_layers(quantizer.layers, builder.unexercised)
    can_scale_itself = quantizer.rules.dynamic_scales
    reasons = {
        name: why
        for name, why in unfitted.items()
        if not (can_scale_itself and isinstance(quantizer.layers[name], Dense))
    } | float_layers(quantizer.layers, seen, exclude, quantizer.rules)
    dense_form = DYNAMIC if can_scale_itself else STATIC
    plan = Plan(
        recovery=Recovery(),
        layers={
            name: FLOAT if name in reasons else dense_form if isinstance(layer, Dense) else STATIC
            for name, layer in quantizer.layers.items()
        },
        float_nodes=float_nodes(quantizer.float_model().model, seen, exclude, builder.unexercised),
        unexercised=list(unfitted),
        tensors=quantizer.ranges(job.options.calibration_method, 0),
    )
    if not plan.quantized:
        return SearchResult(_weights_only(plan, builder), float_reasons=reasons)

    if not may_win_untimed(plan.quantized, builder):
        return SearchResult(float_reasons=reasons, findings=[TooLittleInInt8()])

    recoverer = Recoverer(builder)
    plan = recoverer.recover(plan, Phase.RECOVERY)
    job.tracker.advance(0.55, "Measuring each layer's time and sensitivity")
    cost_model = CostModel(plan, builder)
    uniform = _measure_forms(cost_model, builder)
    job.tracker.advance(0.8, "Searching for the fastest plan within the budget")
    costs = as_asked(cost_model.costs(), builder)
    tried = descend(plan, costs, builder, native=False)
    if improved := _recovered_further(plan, tried, recoverer):
        tried = descend(improved, costs, builder, native=False)
        plan = improved
        uniform = [builder.attempt(plan.with_layers(c.plan.layers)) for c in uniform if c.plan]
    result = SearchResult(
        distinct([*finalists(tried), *uniform]), [], reasons, cost_model, [*recoverer.findings()]
    )
    result.safer_plans = SaferPlans(costs, builder, native=False)
    if job.options.builds_native:
        try:
            result.native, result.safer_native_plans = search_native(plan, cost_model, builder)
        except RuntimeRefusalError as error:
            result.findings.append(KernelsRefused(str(error)))
    return result


def _measure_forms(cost_model: CostModel, builder: Builder) -> list[Candidate]:
    """Measure the forms worth choosing from. Returns the models with all MatMuls in one form."""
    static = builder.attempt(cost_model.with_dense_as(STATIC))
    if not builder.quantizer.rules.dynamic_scales:
        is_short = cost_model.dense and static.shortfalls
        cost_model.add([STATIC, STATIC_BALANCED] if is_short else [STATIC])
        return [static]
    dynamic = builder.attempt(cost_model.with_dense_as(DYNAMIC))
    cost_model.add([DYNAMIC, STATIC] if _static_may_serve(static, dynamic) else [DYNAMIC])
    if cost_model.dense and dynamic.shortfalls:
        cost_model.add(_CAREFUL_FORMS)
    return [static, dynamic]


def _recovered_further(plan: Plan, tried: Sequence[Candidate], recoverer: Recoverer) -> Plan | None:
    """`plan` with the steps that help only once its noisiest layers are in float, if any do."""
    best = next(iter(finalists(tried)), None)
    if best is None or best.plan is None or best.noise > tried[0].noise / 2:
        return None
    improved = recoverer.recover(best.plan, Phase.SEARCH)
    return None if improved == best.plan else improved.with_layers(plan.layers)


def _static_may_serve(static: Candidate, dynamic: Candidate) -> bool:
    """Static scales save little time, so are not worth probing if they cost 6 dB or more."""
    return not static.shortfalls or static.noise < 4 * dynamic.noise


def _weights_only(plan: Plan, builder: Builder) -> list[Candidate]:
    """Where INT8 is demanded and no layer can compute in it, its weights are at least stored so."""
    layers, options = builder.quantizer.layers, builder.job.options
    unstorable = unstorable_layers(layers, options.exclude, builder.quantizer.rules)
    stored = {name: WEIGHTS for name in layers if name not in unstorable}
    if options.precision != "int8" or not stored:
        return []
    return [builder.attempt(plan.with_layers(stored))]
