"""The search for the native model: each layer's kernel by measurement, then a frontier."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from optimizer.clock import Phase
from optimizer.graph.query import attribute, constant_of, name_of
from optimizer.measure.latency import is_faster
from optimizer.native import ops
from optimizer.native.library import library_path
from optimizer.progress import Stage
from optimizer.quantization.plan import DYNAMIC, FLOAT, Kernel, Plan
from optimizer.search.contender import Contender
from optimizer.search.descent import descend, finalists
from optimizer.search.frontier import Costs
from optimizer.search.survey import Survey, as_asked
from optimizer.search.workbench import Workbench

# Winograd's weights are 8 times as large, so it has to win clearly.
_WINOGRAD_GAIN = 1.05
# Our kernel's time includes its epilogue, which the runtime's does not.
_SUSPECT_SLOWDOWN = 1.25
# A native layer converts in its epilogue. What is left is the odd tensor that is needed both ways.
_CONVERSION_SHARE = 0.1


def search_native(plan: Plan, survey: Survey, bench: Workbench) -> list[Contender]:
    bench.job.tracker.start(Stage.LOWER, "Lowering to native kernels")
    plan = plan.with_layers(dict.fromkeys(survey.dense, DYNAMIC))
    lowering = bench.lowering(plan)
    if not lowering.layers:
        return []
    plan, int8_ms = _with_best_algorithms(plan, lowering.model, bench)
    costs = as_asked(_costs(plan, int8_ms, survey, bench), bench)
    tried = [each for each in descend(plan, costs, bench, native=True) if each.is_native]
    if tried and bench.job.options.precision == "auto" and all(each.shortfalls for each in tried):
        return tried[:1]
    best = next(iter(finalists(tried)), None) or bench.attempt(plan, native=True)
    return [_without_losing_kernels(best, survey, bench)]


def _layer_times(model: ir.Model, bench: Workbench) -> dict[str, float]:
    path = bench.save(model)
    times = bench.profiler.layer_times(path, library_path())
    path.unlink()
    return times


def _with_best_algorithms(
    plan: Plan, direct: ir.Model, bench: Workbench
) -> tuple[Plan, dict[str, float]]:
    """Timed within the whole model, where large weights no longer stay in cache."""
    times = _layer_times(direct, bench)
    able = [name_of(node) for node in ops.native_nodes(direct) if _may_be_winograd(node)]
    if not able:
        return plan, times
    trial = bench.lowering(plan.with_kernels(able, Kernel.WINOGRAD)).model
    other = _layer_times(trial, bench)
    faster = {n: other[n] for n in able if n in times and other[n] * _WINOGRAD_GAIN < times[n]}
    return plan.with_kernels(faster, Kernel.WINOGRAD), times | faster


def _may_be_winograd(node: ir.Node) -> bool:
    weights = constant_of(node.inputs[1]) if ops.base_op(node) == ops.CONV else None
    if weights is None or weights.shape[2:] != (3, 3) or attribute(node, "group") != 1:
        return False
    is_dense = set(attribute(node, "strides")) == set(attribute(node, "dilations")) == {1}
    return is_dense and min(weights.shape[:2]) >= ops.PANEL_WIDTH


def _costs(plan: Plan, int8_ms: Mapping[str, float], survey: Survey, bench: Workbench) -> Costs:
    """Every form of a MatMul takes the same kernel, and so the same time."""
    portable = survey.costs()
    options = {
        name: [replace(option, ms=int8_ms.get(name, option.ms)) for option in listed]
        for name, listed in portable.options.items()
    }
    in_float = bench.lowering(plan.with_layers(dict.fromkeys(plan.layers, FLOAT)))
    times = _layer_times(in_float.model, bench) if len(in_float.layers) > 1 else {}
    float_ms = {name: times.get(name, ms) for name, ms in portable.float_ms.items()}
    conversions = {
        pair: ms * (_CONVERSION_SHARE if set(pair) & set(in_float.layers) else 1)
        for pair, ms in portable.conversion_ms.items()
    }
    return Costs(float_ms, options, conversions)


def _without_losing_kernels(best: Contender, survey: Survey, bench: Workbench) -> Contender:
    """A fusion can lose. Each group of suspects goes to the runtime if that measures faster."""
    job = bench.job
    for names in list(_suspects(best, survey, bench)):
        if not names or best.plan is None or not job.clock.allows(Phase.NATIVE_SEARCH):
            continue
        plan = best.plan.with_kernels(names, Kernel.RUNTIME)
        lowering = bench.lowering(plan)
        if not lowering.layers:
            continue
        path: Path = bench.save(lowering.model)
        if is_faster(path, best.path, job.timing_feeds, job.options.threads, library_path()):
            rival = bench.attempt(plan, native=True)
            best = best if rival.shortfalls and not best.shortfalls else rival
    return best


def _suspects(best: Contender, survey: Survey, bench: Workbench) -> Iterator[list[str]]:
    if best.model is None or best.plan is None:
        return
    nodes, times = ops.native_nodes(best.model), _layer_times(best.model, bench)
    layers = {name_of(node): bench.profiler.layer_of(name_of(node)) for node in nodes}
    slow = {
        layer
        for layer, form in best.plan.layers.items()
        if times.get(layer, 0) > _SUSPECT_SLOWDOWN * survey.runtime_ms(layer, form)
    }
    yield [name for name, layer in layers.items() if layer in slow]
    yield [name_of(node) for node in nodes if ops.base_op(node) == ops.ATTENTION]
