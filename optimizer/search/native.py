"""The search for the native model: each layer's kernel by measurement, then a frontier."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from fusewright.optimizer.graph.layers import Convolution, EmbeddingTable
from fusewright.optimizer.measure.profile import pace_factor
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.library import describe_library, library_path
from fusewright.optimizer.native.lower import Lowering
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.quantization.plan import (
    BALANCED,
    BLOCKS,
    DYNAMIC,
    FLOAT,
    INT4,
    STATIC,
    WEIGHTS,
    Kernel,
    LayerPlan,
    Plan,
)
from fusewright.optimizer.search.algorithms import (
    clearly_faster,
    handover_costs,
    handovers,
    layer_times,
    with_byte_winograd,
    with_every_other_algorithm,
    with_int16_layers,
)
from fusewright.optimizer.search.bisection import descend, finalists
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.cost_model import CostModel
from fusewright.optimizer.search.frontier import Costs, Option, frontier
from fusewright.optimizer.search.native_forms import would_untie
from fusewright.optimizer.search.preference import as_asked
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.search.safer_plans import SaferPlans
from fusewright.optimizer.search.sensitivity import measure_noise
from fusewright.optimizer.search.verified import with_verified_kernels

# Our kernel's time includes its epilogue, which the runtime's does not.
_SUSPECT_SLOWDOWN = 1.25
# A native layer converts in its epilogue. What is left is the odd tensor that is needed both ways.
_CONVERSION_SHARE = 0.1
# Float layers that take less of the time than this are not worth timing in int16.
_WORTH_ROUNDING = 0.03

Options = dict[str, list[Option]]


def search_native(
    plan: Plan, storable: Collection[str], cost_model: CostModel, builder: Builder
) -> tuple[list[Candidate], SaferPlans | None]:
    """The `storable` layers may take an error, even those that no range suits."""
    builder.job.tracker.start(Stage.LOWER, "Lowering to native kernels")
    plan = plan.with_layers(dict.fromkeys(cost_model.dense, DYNAMIC))
    plan = plan.model_copy(update={"wide_depthwise": True})
    lowering = builder.lowering(plan)
    if not lowering.layers:
        return [], None
    plan, costs = _timed(plan, lowering, cost_model.costs(), builder)
    quickest = frontier(as_asked(costs, builder))[0]
    fastest = plan.with_layers(quickest.layers)
    if BLOCKS in fastest.layers.values() or INT4 in fastest.layers.values():
        finest = {name: BLOCKS for name, form in fastest.layers.items() if form == INT4}
        plan = with_six_bits(plan, fastest.layers | finest, builder)
        fastest = plan.with_layers(fastest.layers)
    may_round = _layers_that_may_round({*costs.options, *storable}, builder)
    rounded_now = [name for name in may_round if fastest.layers[name] == FLOAT]
    if builder.attempt(fastest, native=True).shortfalls:
        costs, rounded_now = _with_careful_convs(costs, plan, builder), may_round
    elif sum(costs.in_float[name] for name in rounded_now) < _WORTH_ROUNDING * quickest.cost:
        rounded_now = []
    plan, rounded_costs = with_int16_layers(plan, rounded_now, costs, builder)
    tried = descend(plan, as_asked(rounded_costs, builder), builder, native=True)
    if plan.int16 and all(each.shortfalls for each in tried):  # It alone can miss a tight budget.
        plan, may_round = plan.model_copy(update={"int16": []}), []
        tried = descend(plan, as_asked(costs, builder), builder, native=True)
    tried = [each for each in tried if each.is_native]
    if tried and builder.job.options.precision == "auto" and all(each.shortfalls for each in tried):
        return tried[:1], None
    best = next(iter(finalists(tried)), None) or builder.attempt(plan, native=True)
    best = with_byte_winograd(_with_narrow_weights(best, builder), builder)
    best = without_padding(without_losing_kernels(best, builder), builder)
    return [best], SaferPlans(costs, builder, native=True, may_round=may_round)


def _layers_that_may_round(names: Collection[str], builder: Builder) -> list[str]:
    """In int16, a mask's value would take all of its row's levels."""
    layers, seen = builder.quantizer.layers, builder.quantizer.statistics.tensors
    masked = {name for name, tensor in seen.items() if tensor.has_masks}
    return [n for n, layer in layers.items() if n in names and layer.input_name not in masked]


def verify_native(result: SearchResult, builder: Builder) -> None:
    """Leaves in it what passes of its first native candidate."""
    if result.native and (plan := result.native[0].plan):
        builder.job.tracker.start(Stage.VERIFY, "Verifying the native kernels")
        verified, result.verification = with_verified_kernels(result.native[0], plan, builder)
        result.native = [verified] if verified else []


def _timed(plan: Plan, direct: Lowering, portable: Costs, builder: Builder) -> tuple[Plan, Costs]:
    """The plan with each layer's faster algorithm, and the costs with our kernels' times."""
    in_float = builder.lowering(plan.with_layers(dict.fromkeys(plan.layers, FLOAT)))
    writers = handovers(direct.model, portable)
    varied = with_every_other_algorithm(plan, direct.model, builder)
    varied = varied.with_layers(dict.fromkeys(writers, STATIC))
    others = [builder.lowering(varied).model] if varied != plan else []
    float_ms, int8_ms, *by_others = layer_times([in_float.model, direct.model, *others], builder)
    varied_ms = by_others[0] if by_others else {}
    faster = clearly_faster([*varied.kernels, *varied.int16], varied_ms, int8_ms)
    # Every form of a MatMul takes the same kernel, and so the same time, but for those in blocks,
    # and those that stay with the runtime.
    ms = int8_ms | faster
    options = {
        name: [
            each
            if each.form in (BLOCKS, INT4, WEIGHTS)
            else replace(each, cost=ms.get(name, each.cost))
            for each in listed
        ]
        for name, listed in portable.options.items()
    }
    if builder.job.options.precision == "auto":
        # A scale for each row is safer than a fixed one, and mostly as fast.
        options = {n: [o for o in each if o.form != STATIC] or each for n, each in options.items()}
    for name, cost in handover_costs(writers, varied_ms, int8_ms).items():
        fixed = (replace(o, cost=cost) for o in portable.options[name] if o.form == STATIC)
        options[name] = [*(o for o in options[name] if o.form != STATIC), *fixed]
    options = _with_blockwise_kernels(options, plan, direct, int8_ms, builder)
    conversions = {
        pair: cost * (_CONVERSION_SHARE if set(pair) & set(in_float.layers) else 1)
        for pair, cost in portable.conversions.items()
    }
    # A table is looked up in the same way here, and keeps the price of its size.
    layers = builder.quantizer.layers
    float_ms = {
        name: cost if isinstance(layers[name], EmbeddingTable) else float_ms.get(name, cost)
        for name, cost in portable.in_float.items()
    }
    plan = plan.with_kernels({name: x for name, x in varied.kernels.items() if name in faster})
    plan = plan.model_copy(update={"int16": [name for name in varied.int16 if name in faster]})
    return plan, Costs(float_ms, options, conversions)


def _with_blockwise_kernels(
    options: Options, plan: Plan, direct: Lowering, direct_ms: dict[str, float], builder: Builder
) -> Options:
    """Their times. Unless they lose, they are also all that their layers may take.

    A layer's own time does not show that a neighbour in another form splits a fused op.
    """
    options = {
        name: [each for each in listed if not would_untie(name, each.form, builder.quantizer)]
        for name, listed in options.items()
    }
    able = {
        form: [name for name in options if any(each.form == form for each in options[name])]
        for form in (BLOCKS, INT4)
    }
    if not able[BLOCKS]:
        return options
    plan = plan.with_layers(dict.fromkeys(able[BLOCKS], BLOCKS))
    plans = {form: plan.with_layers(dict.fromkeys(able[form], form)) for form in able if able[form]}
    models = {form: builder.lowering(each).model for form, each in plans.items()}
    again, *timed = layer_times([direct.model, *models.values()], builder)
    pace, ms = pace_factor(direct_ms, again), dict(zip(models, timed, strict=True))
    paths = map(builder.save, (direct.model, models[BLOCKS]))
    settled = (
        () if builder.job.is_faster(next(paths), next(paths), library_path()) else able[BLOCKS]
    )
    return {
        name: [
            replace(each, cost=pace * ms[each.form][name])
            if name in ms.get(each.form, ())
            else each
            for each in listed
            if each.form in ms or name not in settled
        ]
        for name, listed in options.items()
    }


def _with_careful_convs(costs: Costs, plan: Plan, builder: Builder) -> Costs:
    """Each Conv's noise on our kernels, and for a pointwise one a form that scales each pixel.

    A native Conv need not round its output, and a depthwise one has finer weights.
    """
    layers = builder.quantizer.layers
    convs = [name for name in costs.options if isinstance(layers[name], Convolution)]
    pointwise = [name for name in convs if layers[name].is_pointwise]
    probes = [(name, STATIC) for name in convs] + [(name, BALANCED) for name in pointwise]
    noise = measure_noise(probes, plan, builder, native=True, is_needed=False)
    options = {
        name: [replace(each, noise=noise.get((name, each.form), each.noise)) for each in listed]
        for name, listed in costs.options.items()
    }
    if noise and pointwise:
        in_float = plan.with_layers(dict.fromkeys(plan.layers, FLOAT))
        plans = (in_float, in_float.with_layers(dict.fromkeys(pointwise, BALANCED)))
        float_ms, ms = layer_times([builder.lowering(each).model for each in plans], builder)
        pace = pace_factor(costs.in_float, float_ms)
        for name in ms.keys() & pointwise:
            options[name].append(Option(BALANCED, pace * ms[name], noise[name, BALANCED]))
    return replace(costs, options=options)


def with_six_bits(plan: Plan, layers: Mapping[str, LayerPlan], builder: Builder) -> Plan:
    """With 6 bits in place of 8 in every block, if the budget allows that for these layers.

    For the time that it saves, that adds far less noise than 4 bits do, so it goes first.
    """
    narrow = plan.model_copy(update={"six_bit_blocks": True})
    trial = builder.attempt(narrow.with_layers(layers), native=True)
    if trial.shortfalls:
        return plan
    in_eight = builder.save(builder.lowering(plan.with_layers(layers)).model)
    return plan if builder.job.is_faster(in_eight, trial.path, library_path()) else narrow


def _with_narrow_weights(best: Candidate, builder: Builder) -> Candidate:
    """Spends accuracy that is left over on weights that the AVX2 kernel multiplies faster."""
    may_gain = describe_library(library_path()).instruction_set == "avx2" and not best.shortfalls
    if not (may_gain and best.plan and builder.job.clock.allows(Phase.NATIVE_SEARCH)):
        return best
    rival = builder.attempt(best.plan.model_copy(update={"narrow_weights": True}), native=True)
    wins = not rival.shortfalls and builder.job.is_faster(rival.path, best.path, library_path())
    return rival if wins else best


def without_padding(best: Candidate, builder: Builder) -> Candidate:
    """Gathering the real tokens takes time too, so the timed samples must have enough padding."""
    if best.plan is None or best.model is None or not ops.names_of(best.model, ops.ATTENTION):
        return best
    plan = best.plan.model_copy(update={"skips_padding": True})
    return _faster_of(best, plan, builder, is_worth_timing=lambda its: its.skips_padding)


def without_losing_kernels(best: Candidate, builder: Builder) -> Candidate:
    """A fusion can lose. Each group of suspects goes to the runtime if that measures faster."""
    for names in _suspects(best, builder):
        if names and best.plan:
            plan = best.plan.with_kernels(dict.fromkeys(names, Kernel.RUNTIME))
            best = _faster_of(best, plan, builder, is_worth_timing=lambda its: bool(its.layers))
    return best


def _faster_of(
    best: Candidate, plan: Plan, builder: Builder, is_worth_timing: Callable[[Lowering], bool]
) -> Candidate:
    job = builder.job
    if not job.clock.allows(Phase.NATIVE_SEARCH) or not is_worth_timing(
        its := builder.lowering(plan)
    ):
        return best
    if not job.is_faster(builder.save(its.model), best.path, library_path()):
        return best
    rival = builder.attempt(plan, native=True)
    return best if rival.shortfalls and not best.shortfalls else rival


def _suspects(best: Candidate, builder: Builder) -> list[list[str]]:
    """The layers that look slower than the runtime's, and attention, which it cannot time whole."""
    if best.model is None or best.plan is None or not builder.job.clock.allows(Phase.NATIVE_SEARCH):
        return []
    ours, theirs = layer_times([best.model, builder.quantizer.build(best.plan)], builder)
    slow = {layer for layer, ms in theirs.items() if ours.get(layer, 0) > _SUSPECT_SLOWDOWN * ms}
    # Wide weights are only known to be safe in our kernel.
    slow -= {n for n in best.plan.quantized if builder.quantizer.layers[n].is_depthwise}
    nodes = ops.native_nodes(best.model)
    in_kernels = [name for node in nodes for name in ops.layers_in(node)]
    return [
        [name for name in in_kernels if builder.profiler.layer_of(name) in slow],
        ops.names_of(best.model, ops.ATTENTION),
        ops.names_of(best.model, ops.CACHED_ATTENTION),
    ]
