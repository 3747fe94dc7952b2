"""From a calibrated model to the INT8 candidates that are worth timing, portable and native."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fusewright.optimizer.findings import KernelsRefused, TooLittleInInt8
from fusewright.optimizer.gate.budget import tolerated_noise
from fusewright.optimizer.graph.layers import EmbeddingTable
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.quantization.eligibility import (
    unstorable_layers,
)
from fusewright.optimizer.quantization.plan import (
    INT4,
    WEIGHTS,
    Plan,
)
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.search.bisection import descend, distinct, finalists
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.cost_model import CostModel
from fusewright.optimizer.search.deciders import deciding_layers
from fusewright.optimizer.search.forms import Forms, Variant, find_forms
from fusewright.optimizer.search.native import search_native
from fusewright.optimizer.search.preference import as_asked, may_win_untimed, multiplications
from fusewright.optimizer.search.recovery import Recoverer
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.search.safer_plans import SaferPlans
from fusewright.optimizer.search.storing import with_stored_weights

# A rival form for less of the work than this is not worth a model of its own.
_WORTH_A_MODEL = 0.03
# Layers that together make this share of the first plan's noise need no careful form.
_QUIET = 0.03
# Four bits make about 16 times the noise of eight, so few layers could take them beyond this.
_ROOM_FOR_INT4 = 0.25
# Times the noise that the budget allows.
_HOPELESS = 16


def search(builder: Builder) -> SearchResult:
    job = builder.job
    job.tracker.start(Stage.QUANTIZE, "Quantizing")
    graph, work = (
        builder.quantizer.float_model().model.graph,
        partial(multiplications, builder=builder),
    )
    forms = find_forms(builder, deciding_layers(graph, builder.quantizer.layers, work))
    plan, reasons = forms.plan, forms.float_reasons
    if not plan.quantized:
        return SearchResult(_weights_only(plan, builder), float_reasons=reasons)

    if not may_win_untimed(plan.quantized, builder):
        return SearchResult(float_reasons=reasons, findings=[TooLittleInInt8()])

    forms, recoverer = _with_a_fitting_start(forms, builder), Recoverer(builder)
    plan = recoverer.recover(forms.plan, Phase.RECOVERY)
    job.tracker.advance(0.55, "Measuring each layer's time and sensitivity")
    cost_model = CostModel(plan, builder)
    uniform = _measure_forms(plan, forms, cost_model, builder)
    job.tracker.advance(0.8, "Searching for the fastest plan within the budget")
    costs = as_asked(cost_model.costs(), builder)
    tried = descend(plan, costs, builder, native=False)
    if improved := _recovered_further(plan, tried, recoverer):
        tried = descend(improved, costs, builder, native=False)
        plan = improved
        uniform = [builder.attempt(plan.with_layers(c.plan.layers)) for c in uniform if c.plan]
    portable = distinct([*finalists(tried), *(each for each in uniform if not each.shortfalls)])
    # Where all that was left to quantize shares its weights with a float layer, nothing is.
    portable = [each for each in portable or uniform if each.plan and each.plan.quantized]
    portable[:1] = [
        with_stored_weights(x, forms.storage, cost_model, builder) for x in portable[:1]
    ]
    result = SearchResult(distinct(portable), [], reasons, cost_model, [*recoverer.findings()])
    result.safer_plans = SaferPlans(costs, builder, native=False)
    if job.options.builds_native and job.clock.may_overrun(Phase.NATIVE_SEARCH):
        try:
            result.native, result.safer_native_plans = search_native(
                plan, forms.storage, cost_model, builder
            )
            layers = builder.quantizer.layers
            tables = {
                n: x for n, x in forms.storage.items() if isinstance(layers[n], EmbeddingTable)
            }
            result.native = [
                with_stored_weights(x, tables, cost_model, builder) for x in result.native
            ]
        except RuntimeRefusalError as error:
            result.findings.append(KernelsRefused(str(error)))
    return result


def _with_a_fitting_start(forms: Forms, builder: Builder) -> Forms:
    """Where the plain forms are hopeless, a careful one goes first: time may not last for all."""
    plain, noise = forms.plan, builder.noise_of(forms.plan)
    if not forms.careful or noise < _HOPELESS * tolerated_noise(builder.job.limits):
        return forms
    ends = (forms.careful[0], forms.careful[-1])
    cheapest, finest = (builder.noise_of(plain.with_layers(each)) for each in ends)
    best = ends[2 * finest < cheapest]
    if 2 * min(cheapest, finest) > noise:
        return forms
    others = [each for each in forms.careful if each is not best]
    as_before = {name: plain.layers[name] for name in best}
    return replace(forms, plan=plain.with_layers(best), rivals=[], careful=[as_before, *others])


def _measure_forms(
    plan: Plan, forms: Forms, cost_model: CostModel, builder: Builder
) -> list[Candidate]:
    """Measure the forms worth choosing from. Returns the models with all layers in one variant."""
    first, clock = builder.attempt(plan), builder.job.clock
    work = {name: multiplications(name, builder) for name in plan.layers}
    uniform, rivals, tolerated = [first], list[Variant](), tolerated_noise(builder.job.limits)
    for variant in forms.rivals:
        if not clock.allows(Phase.SENSITIVITY):
            break
        if INT4 in variant.values() and min(x.noise for x in uniform) > _ROOM_FOR_INT4 * tolerated:
            continue
        if sum(work[name] for name in variant) >= _WORTH_A_MODEL * sum(work.values()):
            uniform.insert(0, builder.attempt(plan.with_layers(variant)))
            if not _may_serve(uniform[0], first):
                continue
        rivals.append(variant)
    cost_model.add([{}, *rivals], is_rough=not first.shortfalls)
    # A careful form is no faster than a rival that keeps to the budget as it is.
    if all(each.shortfalls for each in uniform):
        quiet = cost_model.quiet_layers(_QUIET * min(first.noise, 0.1))
        careful = [{n: x for n, x in each.items() if n not in quiet} for each in forms.careful]
        cost_model.add(careful, is_needed=False)
    return uniform


def _recovered_further(plan: Plan, tried: Sequence[Candidate], recoverer: Recoverer) -> Plan | None:
    """`plan` with the steps that help only once its noisiest layers are in float, if any do."""
    best = next(iter(finalists(tried)), None)
    if best is None or best.plan is None or best.noise > tried[0].noise / 2:
        return None
    improved = recoverer.recover(best.plan, Phase.SEARCH)
    return None if improved == best.plan else improved.with_layers(plan.layers)


def _may_serve(rival: Candidate, first: Candidate) -> bool:
    """A rival form saves little time, so is not worth probing if it costs 6 dB or more."""
    return not rival.shortfalls or rival.noise < 4 * first.noise


def _weights_only(plan: Plan, builder: Builder) -> list[Candidate]:
    """Where INT8 is demanded and no layer can compute in it, its weights are at least stored so."""
    layers, options = builder.quantizer.layers, builder.job.options
    unstorable = unstorable_layers(layers, options.exclude, builder.quantizer.rules)
    stored = {name: WEIGHTS for name in layers if name not in unstorable}
    if options.precision != "int8" or not stored:
        return []
    return [builder.attempt(plan.with_layers(stored))]
