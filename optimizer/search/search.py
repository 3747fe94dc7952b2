"""From a calibrated model to the INT8 contenders that are worth timing, portable and native."""

from collections.abc import Sequence

from optimizer.clock import Phase
from optimizer.layers import Dense
from optimizer.measure.session import RuntimeRefusalError
from optimizer.progress import Stage
from optimizer.quantization.eligibility import (
    float_layers,
    float_nodes,
    unexercised_layers,
    unstorable_layers,
)
from optimizer.quantization.plan import (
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
from optimizer.search.contender import Contender
from optimizer.search.descent import descend, distinct, finalists
from optimizer.search.findings import Findings
from optimizer.search.ladder import Ladder
from optimizer.search.native import search_native
from optimizer.search.preference import as_asked, may_win_untimed
from optimizer.search.recovery import Recoverer
from optimizer.search.survey import Survey
from optimizer.search.workbench import Workbench

# Slower and more accurate than the plain ones, so worth measuring only where those fall short.
_CAREFUL_FORMS = (
    LayerPlan(precision=Form.PER_TOKEN),
    BALANCED,
    LayerPlan(precision=Form.PER_TOKEN, balanced=True),
)


def search(bench: Workbench) -> Findings:
    job, quantizer = bench.job, bench.quantizer
    job.tracker.start(Stage.QUANTIZE, "Quantizing")
    seen, exclude = quantizer.statistics.tensors, job.options.exclude
    unfitted = unexercised_layers(quantizer.layers, bench.unexercised)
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
        float_nodes=float_nodes(quantizer.float_model().model, seen, exclude, bench.unexercised),
        unexercised=list(unfitted),
        tensors=quantizer.ranges(job.options.calibration_method, 0),
    )
    if not plan.quantized:
        return Findings(_weights_only(plan, bench), float_reasons=reasons)

    if not may_win_untimed(plan.quantized, bench):
        job.notes.append(
            "model.onnx stays in float: less than half of its multiplications could be in INT8, "
            "and no gain can be measured here. Precision 'int8' would quantize them all the same."
        )
        return Findings(float_reasons=reasons)

    recoverer = Recoverer(bench)
    plan = recoverer.recover(plan, Phase.RECOVERY)
    job.tracker.advance(0.55, "Measuring each layer's time and sensitivity")
    survey = Survey(plan, bench)
    uniform = _survey_forms(survey, bench)
    job.tracker.advance(0.8, "Searching for the fastest plan within the budget")
    costs = as_asked(survey.costs(), bench)
    tried = descend(plan, costs, bench, native=False)
    if improved := _recovered_further(plan, tried, recoverer):
        tried = descend(improved, costs, bench, native=False)
        plan = improved
    findings = Findings(
        distinct([*finalists(tried), *uniform]), [], reasons, survey, [*recoverer.notes()]
    )
    findings.ladder = Ladder(costs, bench, native=False)
    if job.options.builds_native:
        try:
            findings.native, findings.native_ladder = search_native(plan, survey, bench)
        except RuntimeRefusalError as error:
            job.warnings.append(f"No native model is built, since it did not run: {error}")
    return findings


def _survey_forms(survey: Survey, bench: Workbench) -> list[Contender]:
    """Measure the forms worth choosing from. Returns the models with all MatMuls in one form."""
    static = bench.attempt(survey.with_dense_as(STATIC))
    if not bench.quantizer.rules.dynamic_scales:
        is_short = survey.dense and static.shortfalls
        survey.add([STATIC, STATIC_BALANCED] if is_short else [STATIC])
        return [static]
    dynamic = bench.attempt(survey.with_dense_as(DYNAMIC))
    survey.add([DYNAMIC, STATIC] if _static_may_serve(static, dynamic) else [DYNAMIC])
    if survey.dense and dynamic.shortfalls:
        survey.add(_CAREFUL_FORMS)
    return [static, dynamic]


def _recovered_further(plan: Plan, tried: Sequence[Contender], recoverer: Recoverer) -> Plan | None:
    """`plan` with the steps that help only once its noisiest layers are in float, if any do."""
    best = next(iter(finalists(tried)), None)
    if best is None or best.plan is None or best.noise > tried[0].noise / 2:
        return None
    improved = recoverer.recover(best.plan, Phase.SEARCH)
    return None if improved == best.plan else improved.with_layers(plan.layers)


def _static_may_serve(static: Contender, dynamic: Contender) -> bool:
    """Static scales save little time, so are not worth probing if they cost 6 dB or more."""
    return not static.shortfalls or static.noise < 4 * dynamic.noise


def _weights_only(plan: Plan, bench: Workbench) -> list[Contender]:
    """Where INT8 is demanded and no layer can compute in it, its weights are at least stored so."""
    layers, options = bench.quantizer.layers, bench.job.options
    unstorable = unstorable_layers(layers, options.exclude, bench.quantizer.rules)
    stored = {name: WEIGHTS for name in layers if name not in unstorable}
    if options.precision != "int8" or not stored:
        return []
    return [bench.attempt(plan.with_layers(stored))]
