"""The INT4 part of a job: the smallest model within the budget, with sensitive layers at 8 bits."""

from collections.abc import Mapping

import onnx_ir as ir

from fusewright.optimizer.findings import KernelsRefused, NothingToConvert, OpsetRaised, OpsetTooOld
from fusewright.optimizer.fusion.rule import RuleFailedError, contained_failures
from fusewright.optimizer.graph.drafts import shelved
from fusewright.optimizer.graph.float16 import typed_copy
from fusewright.optimizer.graph.layers import Convolution, Recurrent, every_layer
from fusewright.optimizer.graph.opset import raise_opset
from fusewright.optimizer.graph.query import standard_opset
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.process.progress import Stage
from fusewright.optimizer.quantization.eligibility import (
    may_be_blockwise,
    never_ran,
    storage_forms,
    unstorable_layers,
)
from fusewright.optimizer.quantization.plan import FLOAT, INT4, WEIGHTS, Plan, Recovery
from fusewright.optimizer.quantization.prepare import with_float32_weights
from fusewright.optimizer.quantization.tied import untied
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.search.bisection import bisect, finalists
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.calibrating import calibrated_builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.formats.size import size_frontier
from fusewright.optimizer.search.forms import FEWEST_BLOCKWISE_WEIGHTS, unfitted_layers
from fusewright.optimizer.search.frontier import Point
from fusewright.optimizer.search.native import (
    verify_native,
    with_six_bits,
    without_losing_kernels,
    without_padding,
)
from fusewright.optimizer.search.native_forms import would_untie
from fusewright.optimizer.search.recovery import WEIGHT_METHODS, Recoverer
from fusewright.optimizer.search.replay import replay
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.search.sensitivity import Probe, measure_noise

_BLOCKS_SINCE = 21
# A few layers make much of the noise, so this much size buys accuracy cheaply at any budget.
_SPARE_SIZE = 1.1


def search_int4(job: Job, fused: ir.Model, evaluator: Evaluator) -> SearchResult:
    model = untied(with_float32_weights(fused, job.scratch, job.replay, "int4"))
    layers = every_layer(model).values()
    if not any(INT4 in storage_forms(each, job.target.rules) for each in layers):
        return SearchResult(findings=[NothingToConvert()])
    if (before := standard_opset(model) or 0) < _BLOCKS_SINCE:
        try:
            with contained_failures():
                raise_opset(model, _BLOCKS_SINCE)
        except RuleFailedError as error:
            return SearchResult(findings=[OpsetTooOld(_BLOCKS_SINCE, str(error))])
    builder = calibrated_builder(job, shelved(typed_copy(model), job.scratch), evaluator)
    result = replay(job.replay, builder) if job.replay else _search(builder)
    verify_native(result, builder)
    if before < _BLOCKS_SINCE:
        result.findings.append(OpsetRaised(_BLOCKS_SINCE))
    result.quantizer = builder.quantizer
    return result


def _search(builder: Builder) -> SearchResult:
    job, layers = builder.job, builder.quantizer.layers
    job.tracker.start(Stage.QUANTIZE, "Quantizing the weights")
    reasons = unstorable_layers(layers, job.options.exclude, job.target.rules)
    forms = {n: storage_forms(layers[n], job.target.rules) for n in layers if n not in reasons}
    # No error shows in a body that no sample runs, so it must not get the coarsest form for that.
    forms |= {
        n: [WEIGHTS] for n in forms if never_ran(layers[n], builder.quantizer.bodies_that_ran)
    }
    # Tied weights take less in 8 bits once than in 4 bits twice.
    tied = [n for n in forms if would_untie(n, forms[n][0], builder.quantizer)]
    if any(INT4 in its for name, its in forms.items() if name not in tied):
        forms |= {name: [WEIGHTS] for name in tied}
    smallest = {name: forms[name][0] if name in forms else FLOAT for name in layers}
    if INT4 not in smallest.values():
        return SearchResult(float_reasons=reasons)
    unfitted = list(unfitted_layers(builder))
    recoverer = Recoverer(builder, WEIGHT_METHODS)
    plan = Plan(
        format="int4",
        recovery=Recovery(),
        layers=smallest,
        unexercised=unfitted,
        compact_blocks=job.target.rules.runtime_ops,
        tensors={},
    )
    plan = recoverer.recover(plan, Phase.RECOVERY)

    job.tracker.advance(0.55, "Measuring each layer's sensitivity")
    noise = measure_noise([(name, form) for name in forms for form in forms[name]], plan, builder)
    job.tracker.advance(0.8, "Searching for the smallest plan within the budget")
    tried = bisect(plan, _smallest_first(plan, noise, builder), builder) or [builder.attempt(plan)]
    result = SearchResult(
        finalists(tried), [], reasons, findings=[*recoverer.findings()], noise=noise
    )
    if _suits_the_kernels(builder) and job.clock.may_overrun(Phase.NATIVE_SEARCH):
        try:
            result.native = _search_native(plan, noise, builder)
        except RuntimeRefusalError as error:
            result.findings.append(KernelsRefused(str(error)))
    return result


def _smallest_first(plan: Plan, noise: Mapping[Probe, float], builder: Builder) -> list[Point]:
    points = size_frontier(plan, noise, builder)
    cheap = sum(point.cost <= _SPARE_SIZE * points[0].cost for point in points)
    return points[cheap - 1 :]


def _suits_the_kernels(builder: Builder) -> bool:
    """In this format they take only MatMuls, so those must hold many weights, and most of them."""
    layers, rules = builder.quantizer.layers, builder.quantizer.rules
    able = [name for name, layer in layers.items() if may_be_blockwise(layer, rules)]
    others = sum(x.size for x in layers.values() if isinstance(x, Convolution | Recurrent))
    weights = sum(layers[name].size for name in able)
    return builder.job.options.builds_native and weights >= max(FEWEST_BLOCKWISE_WEIGHTS, others)


def _search_native(plan: Plan, noise: Mapping[Probe, float], builder: Builder) -> list[Candidate]:
    """One row takes as long as its weights take to read, so the smallest plan is the fastest."""
    builder.job.tracker.start(Stage.LOWER, "Lowering to native kernels")
    noise = {
        probe: its for probe, its in noise.items() if not would_untie(*probe, builder.quantizer)
    }
    plan = with_six_bits(plan, dict.fromkeys(plan.quantized, WEIGHTS), builder)
    tried = bisect(plan, _smallest_first(plan, noise, builder), builder, native=True)
    best = finalists([each for each in tried if each.is_native])[:1]
    return [without_padding(without_losing_kernels(each, builder), builder) for each in best]
