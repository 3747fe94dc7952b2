"""Turns plans into candidates: build, perhaps lower, save, and judge on the held-out samples."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.calibration.coverage import unexercised_tensors
from fusewright.optimizer.fusion.normalize import uploaded_shapes
from fusewright.optimizer.fusion.rules.slow_integers import IN_BLOCKS_AGAIN
from fusewright.optimizer.fusion.tuning import Tuner
from fusewright.optimizer.fusion.unquantize import stored_as_uploaded
from fusewright.optimizer.gate.budget import shortfalls
from fusewright.optimizer.graph.declared_shapes import Declarations, with_declared_shapes
from fusewright.optimizer.graph.drafts import save_draft, shelved
from fusewright.optimizer.graph.extract import values_by_name, with_outputs
from fusewright.optimizer.graph.sinking import sink_weights
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.evaluator import Evaluator
from fusewright.optimizer.measure.profile import Profiler, owners_of
from fusewright.optimizer.native.catalogue import computes_in_int8
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import Lowering, lower
from fusewright.optimizer.quantization.plan import Kernel, Plan
from fusewright.optimizer.quantization.quantizer import Quantizer
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.naming import candidate_name
from fusewright.optimizer.search.native_forms import algorithms_of, for_native_kernels

_SECOND_OPINION_SAMPLES = 100


class BrokenRuleError(RuntimeRefusalError):
    """A candidate failed a check of its target, before any runtime saw it."""


@dataclass
class Builder:
    job: Job
    quantizer: Quantizer
    evaluator: Evaluator
    calibration_s: float
    _tried: list[Candidate] = field(default_factory=list)
    _vouched: dict[Path, Candidate] = field(default_factory=dict)

    @cached_property
    def simulator(self) -> Runtime:
        """It runs single layers, and models that show their inside."""
        return CPU if self.job.search_runtime is CPU else self.job.target.stand_in

    @cached_property
    def unexercised(self) -> Mapping[str, str]:
        model, seen = self.quantizer.float_model().model, self.quantizer.statistics
        return unexercised_tensors(model, seen, self.job.workload.inputs)

    @cached_property
    def profiler(self) -> Profiler:
        job, source = self.job, self.quantizer.float_model()
        feeds, threads = job.workload.timing_feeds, job.options.threads
        return Profiler(
            owners_of(source.model, source.layers), feeds, threads, job.scratch, job.runtime
        )

    @cached_property
    def _tuner(self) -> Tuner:
        job = self.job
        decided = job.replay.tuning if job.replay else None if job.search_runtime is CPU else ()
        return Tuner(job.scratch, lambda a, b: job.is_faster(self.save(a), self.save(b)), decided)

    def _portable(self, plan: Plan) -> ir.Model:
        model = self._tuner.tuned(stored_as_uploaded(self.quantizer.build(plan), self.job.scratch))
        sink_weights(model)
        if self.job.target.builds_engines:
            return with_declared_shapes(model, self._uploaded_shapes)
        return model

    @cached_property
    def _uploaded_shapes(self) -> Declarations:
        return uploaded_shapes(self.job.workload.source)

    def noise_of(self, plan: Plan) -> float:
        """All that a step on the way needs to know, which spares it the batches."""
        return self._trial(plan, native=False).noise

    def attempt(self, plan: Plan, native: bool = False) -> Candidate:
        """A plan of which nothing can be lowered gives its portable model, even if `native`."""
        trial = self._trial(plan, native)
        if trial.path not in self._vouched:
            self._vouched[trial.path] = self._vouch_for(trial)
        return self._vouched[trial.path]

    def _trial(self, plan: Plan, native: bool) -> Candidate:
        plan = self.quantizer.settled(plan)
        for earlier in self._tried:
            if earlier.plan == plan and earlier.is_native == native:
                return earlier
        lowering = self.lowering(plan) if native else None
        if lowering and not lowering.layers:
            return self._trial(plan.for_the_runtime(), native=False)
        model = lowering.model if lowering else self._portable(plan)
        self._tried.append(self._try(plan, model, native))
        return self._tried[-1]

    def before_lowering(self, plan: Plan) -> ir.Model:
        model = self.quantizer.build(for_native_kernels(plan, self.quantizer))
        model = stored_as_uploaded(model, self.job.scratch, [IN_BLOCKS_AGAIN])
        return self._tuner.tuned(model, for_lowering=True)

    def lowering(self, plan: Plan, showing: Collection[str] = ()) -> Lowering:
        model = self.before_lowering(plan)
        model = with_outputs(model, showing) if showing else model
        lowering = lower(model, plan.nodes_on(Kernel.RUNTIME), algorithms_of(plan))
        return replace(lowering, model=stored_as_uploaded(lowering.model, self.job.scratch))

    def path_of(self, plan: Plan) -> Path:
        """Of the plan's portable model, which need not be judged."""
        plan = self.quantizer.settled(plan)
        built = (each.path for each in self._tried if each.plan == plan and not each.is_native)
        return next(built, None) or self.save(self._portable(plan))

    def judge(self, plan: Plan, model: ir.Model, native: bool) -> Candidate:
        return self._vouch_for(self._try(plan, model, native))

    def _try(self, plan: Plan, model: ir.Model, native: bool) -> Candidate:
        job, origin = self.job, self.quantizer.float_model().model
        if not native and (broken := job.target.violations(model, origin)):
            raise BrokenRuleError(str(broken[0]))
        model = shelved(model, job.scratch)
        path, library = self.save(model), library_path() if native else None
        is_hiding = native and not values_by_name(model).keys() >= set(self.evaluator.inner)
        unfused = self.lowering(plan, showing=self.evaluator.inner).model if is_hiding else None
        assessment = self.evaluator.evaluate(
            path, unfused or model, library, job.search_runtime, is_promising=lambda alone: False
        )
        is_float = native and not computes_in_int8(model)
        name = ("native " if native else "") + ("float" if is_float else candidate_name(plan))
        metrics = assessment.fidelity.metrics
        own = (x.metric for x in job.limits if job.workload.has_own_metric and x.metric in metrics)
        figures = [
            f"{metrics['sqnr_db'].value:.1f} dB",
            *(f"{x} {metrics[x].value:.4g}" for x in own),
        ]
        job.tracker.log(f"Tried {name}: {', '.join(figures)} on the held-out samples")
        tuning = self._tuner.fusions
        return Candidate(name, path, assessment, [], plan, model, library, unfused, tuning=tuning)

    def _vouch_for(self, trial: Candidate) -> Candidate:
        """With every check that could show it to miss the budget."""
        limits, how = self.job.limits, (trial.ops_library, self.job.search_runtime)
        assessment = self.evaluator.evaluate(
            trial.path,
            trial.inside,
            *how,
            is_promising=lambda alone: not shortfalls(limits, alone),
            tried=trial.assessment,
        )
        if assessment.fidelity.collapsed_channels:
            again = self._second_opinion.evaluate(trial.path, None, *how)
            assessment = assessment.also_seen_in(again)
        return replace(trial, assessment=assessment, shortfalls=shortfalls(limits, assessment))

    @cached_property
    def _second_opinion(self) -> Evaluator:
        """A channel that is rarely active may be silent on the held-out samples by chance."""
        samples = self.job.workload.roles.calibration[:_SECOND_OPINION_SAMPLES]
        return self.job.evaluator(self.quantizer.float_model().model, samples, "second-opinion")

    def save(self, model: ir.Model) -> Path:
        return save_draft(model, self.job.scratch)
