"""One run's inputs, validated, and what its stages share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.artifacts import MODEL, NATIVE_MODEL
from fusewright.optimizer.calibration.statistics import LONGEST_SPAN
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.gate.budget import Limit, accuracy_limits, given_limits
from fusewright.optimizer.graph.drafts import reloaded
from fusewright.optimizer.intake.workload import read_workload
from fusewright.optimizer.measure.evaluator import Asked, Evaluator
from fusewright.optimizer.measure.inner_tensors import InnerTensors, find_inner_tensors
from fusewright.optimizer.measure.latency import (
    Timings,
    is_faster,
    is_plain_and_costly,
    time_in_turns,
)
from fusewright.optimizer.measure.memory import Model
from fusewright.optimizer.measure.metrics.metric import CustomMetric
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.options import Options
from fusewright.optimizer.process.clock import Clock
from fusewright.optimizer.process.progress import Stage, Tracker
from fusewright.optimizer.process.resources import return_free_memory
from fusewright.optimizer.process.runtime_versions import select_runtime
from fusewright.optimizer.quantization.plan import PLAN_REMEDY, Format, PlanFile
from fusewright.optimizer.runtimes.loop_watch import TIME_BUDGET_S
from fusewright.optimizer.runtimes.parts import Parts
from fusewright.optimizer.runtimes.runtime import Runtime
from fusewright.optimizer.runtimes.session import Runner
from fusewright.optimizer.runtimes.shape_profile import ExpectedCalls
from fusewright.optimizer.targets.admission import (
    check_model_fits,
    choose_runtime,
    for_this_release,
)
from fusewright.optimizer.targets.catalogue import TARGETS
from fusewright.optimizer.targets.expected_calls import expected_calls
from fusewright.optimizer.targets.target import Target
from fusewright.optimizer.text import some_of
from fusewright.optimizer.workload.branches import other_branches
from fusewright.optimizer.workload.samples import Sample
from fusewright.optimizer.workload.workload import Workload

EVALUATION = "evaluation"

_TIMING_SHARE_OF_BUDGET = 0.03
# Enough for a choice, and for a figure that no limit of the gate hangs on.
_CHOICE_S, _FIGURE_S = 1.5, 4.0


@dataclass(frozen=True)
class Job:
    options: Options
    target: Target
    runtime: Runtime
    """The target's own, or its stand-in."""
    workload: Workload
    metric: CustomMetric | None
    replay: PlanFile | None
    scratch: Path
    clock: Clock
    tracker: Tracker
    baseline: Path | None
    """The folder of an earlier job's artifacts."""
    expected_calls: ExpectedCalls = field(default_factory=ExpectedCalls)
    """Where the target builds engines."""

    @property
    def format(self) -> Format:
        """What the lossy candidates are in."""
        for stored in (self.replay, *self.replay.parts.values()) if self.replay else ():
            if stored.portable:
                return stored.portable.format
        precision = self.options.precision
        return "int8" if precision == "auto" or precision == "fp32" else precision

    @property
    def is_format_demanded(self) -> bool:
        """By the precision or by a plan. Such a model is delivered even if it loses."""
        return self.options.precision != "auto" or self.replay is not None

    @property
    def search_runtime(self) -> Runtime:
        """It judges the candidates. A CPU would spare a float16 model its rounding."""
        is_fit = self.runtime.guides_search and self.format != "fp16"
        return self.runtime if is_fit else self.target.stand_in

    @property
    def covariance_span(self) -> int | None:
        return self.replay.covariance_span if self.replay else LONGEST_SPAN

    def with_shelved_weights(self) -> "Job":
        def shelved(workload: Workload) -> Workload:
            source = replace(workload.source, model=reloaded(workload.source.model, self.scratch))
            return replace(workload, source=source)

        if not (parts := [*map(shelved, self.workload.parts)]):
            return replace(self, workload=shelved(self.workload))
        source = replace(self.workload.source, model=parts[-1].source.model)
        return replace(self, workload=replace(self.workload, source=source, parts=parts))

    def with_every_branch(self, fused: ir.Model) -> "Job":
        """A sample of each is timed, unless the options say what to time, and is probed first."""
        workload, held_out = self.workload, self.workload.roles.held_out
        if workload.driver:  # Its cases are the ways in which it runs.
            return self
        if not (others := other_branches(fused, workload.timing_feeds[0], held_out, self.scratch)):
            return self
        cases = {f"call on branch {n}": each.load() for n, each in enumerate(others, 2)}
        cases = {**workload.cases, **({} if self.options.timing_shapes else cases)}
        held_out = [*others, *(each for each in held_out if all(each is not x for x in others))]
        roles = replace(workload.roles, held_out=held_out)
        return replace(self, workload=replace(workload, cases=cases, roles=roles))

    def evaluator(
        self,
        fused: ir.Model,
        samples: Sequence[Sample],
        role: str,
        inner: InnerTensors | None = None,
    ) -> Evaluator:
        inner = inner or self.inner_tensors(fused)
        scratch, is_final = self.scratch / role, role == EVALUATION
        return Evaluator(self.workload, fused, inner, samples, self.asked, scratch, is_final)

    def inner_tensors(self, model: ir.Model) -> InnerTensors:
        """They count only for SQNR, and cost a second run of the model."""
        return InnerTensors() if self.workload.has_own_metric else find_inner_tensors(model)

    @property
    def asked(self) -> Asked:
        return Asked({limit.metric for limit in self.limits if limit.strict}, self.metric)

    @property
    def timing_seconds(self) -> float:
        return _TIMING_SHARE_OF_BUDGET * self.clock.budget_s

    def open(self, path: Path, ops_library: Path | None = None) -> Runner:
        """For timing."""
        return_free_memory()
        return self.runtime.open(path, threads=self.options.threads, ops_library=ops_library)

    def open_whole(self, files: Sequence[Model]) -> Runner:
        """For timing: a file for each part, or the one file."""
        return self.joined([self.open(*each) for each in files])

    def joined(self, sessions: Sequence[Runner]) -> Runner:
        names = [each.source.file_name for each in self.workload.parts]
        return Parts(dict(zip(names, sessions, strict=True))) if names else sessions[0]

    def time_for_a_choice(self, sessions: Mapping[str, Runner], share: float = 0) -> Timings:
        """It takes up the first `share` of the current stage's progress."""
        seconds = min(self.timing_seconds, _CHOICE_S)
        return self._time(sessions, seconds, 0, share, is_plain_and_costly)

    def time_for_the_report(
        self, sessions: Mapping[str, Runner], start: float, end: float = 1
    ) -> Timings:
        """It takes up this span of the current stage's progress."""
        gate, seconds = self.options.gate, self.timing_seconds
        is_gated = gate.min_speedup is not None or gate.max_latency_ms is not None
        return self._time(sessions, seconds if is_gated else min(seconds, _FIGURE_S), start, end)

    def _time(
        self,
        sessions: Mapping[str, Runner],
        seconds: float,
        start: float,
        end: float,
        is_plain: Callable[[Timings], bool] = lambda timings: False,
    ) -> Timings:
        def on_round(share: float) -> None:
            self.tracker.advance(start + (end - start) * share)

        return time_in_turns(sessions, self.workload.timing_feeds, seconds, on_round, is_plain)

    def is_faster(self, candidate: Path, incumbent: Path, ops_library: Path | None = None) -> bool:
        """A quick answer, for a choice along the way."""
        new, old = (self.open(path, ops_library) for path in (candidate, incumbent))
        return is_faster(new, old, self.workload.timing_feeds, _CHOICE_S)

    @property
    def gate_limits(self) -> list[Limit]:
        budget = accuracy_limits(self.workload.task, self.options.accuracy, self.metric)
        return list((budget | given_limits(self.options.gate)).values())

    @property
    def limits(self) -> list[Limit]:
        """What the search aims at: the budget, and whatever the gate asks beyond it."""
        budget = accuracy_limits(self.workload.task, self.options.accuracy, self.metric)
        limits = [*budget.values(), *given_limits(self.options.gate).values()]
        has_labels = self.workload.roles.have_labels
        return [limit for limit in limits if has_labels or limit.metric != "top1_drop"]


def take_in(
    model: Path,
    sample_files: Sequence[Path | None],
    options: Options,
    scratch: Path,
    tracker: Tracker,
    plan: Path | None = None,
    metric: CustomMetric | None = None,
    baseline: Path | None = None,
    deadline_s: float = math.inf,
) -> Job:
    """Read and check all that the user sent, before any slow work begins."""
    clock = Clock(options.time_budget_s, deadline_s, options.builds_native)
    TIME_BUDGET_S.set(options.time_budget_s)
    if options.webhook:
        raise InvalidOptionsError("Only the service sends webhooks. Leave 'webhook' out here.")
    select_runtime(options.runtime_version)
    for platform in options.platforms:
        library_path(platform)
    target = for_this_release(TARGETS[options.target])
    runtime = choose_runtime(target, options.real_hardware)
    tracker.start(Stage.INTAKE, f"Reading {model.name}")
    replay = PlanFile.read(plan) if plan else None
    if replay and options.point:
        replay = replay.at(options.point)
        # The gate is for the model that was chosen.
        artifact = NATIVE_MODEL if replay.every_point[options.point].native else MODEL
        gate = options.gate.model_copy(update={"artifact": artifact})
        options = options.model_copy(update={"gate": gate})
    seed, fitted_on = (replay.seed, replay.calibration_samples) if replay else (options.seed, 0)
    workload = read_workload(model, sample_files, options, seed, scratch, fitted_on)
    job = Job(options, target, runtime, workload, metric, replay, scratch, clock, tracker, baseline)
    if not workload.roles.have_labels and any(
        limit.strict and limit.metric == "top1_drop" for limit in job.gate_limits
    ):
        raise InvalidOptionsError(
            "max_top1_drop needs labels, and the evaluation samples have none. "
            "Add them, or limit min_agreement instead."
        )
    if replay:
        _check_replayable(job, replay)
    if target.builds_engines:
        calls = expected_calls(workload)
        runtime = runtime.expecting(calls, scratch / "engines", options.threads)
        job = replace(job, runtime=runtime, expected_calls=calls)
    for each in workload.parts or [workload]:
        check_model_fits(each.source, target, runtime, each.timing_feeds)
    return job


def _check_replayable(job: Job, stored: PlanFile) -> None:
    if stored.parts.keys() != (parts := {each.source.file_name for each in job.workload.parts}):
        planned, sent = (some_of(sorted(x)) or "a single model" for x in (stored.parts, parts))
        raise InvalidOptionsError(
            f"The plan is for {planned}, but the upload holds {sent}. {PLAN_REMEDY}"
        )
    plan, precision = stored.any_plan, job.options.precision
    if plan and precision not in ("auto", plan.format):
        raise InvalidOptionsError(
            f"The plan describes an {plan.format.upper()} model, but precision is '{precision}'. "
            "Leave one of them out."
        )
    if stored.target != job.options.target:
        raise InvalidOptionsError(
            f"The plan was made for the target '{stored.target}', but the target is "
            f"'{job.options.target}'. Set it to '{stored.target}', or leave the plan out."
        )
    if len(job.workload.roles.calibration) < stored.calibration_samples:
        raise InvalidOptionsError(
            f"The plan was fitted to {stored.calibration_samples} calibration samples, but only "
            f"{len(job.workload.roles.calibration)} are left after holding some out. {PLAN_REMEDY}"
        )
