"""One run's inputs, validated, and what its stages share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.gate.budget import Limit, accuracy_limits, given_limits
from fusewright.optimizer.intake.generated import feed_at_shapes, generate_samples
from fusewright.optimizer.intake.model import load_model
from fusewright.optimizer.intake.plausibility import sample_warnings
from fusewright.optimizer.intake.samples import read_samples
from fusewright.optimizer.measure.evaluator import Asked, Evaluator
from fusewright.optimizer.measure.insides import Insides, find_insides
from fusewright.optimizer.measure.metrics.metric import CustomMetric
from fusewright.optimizer.options import Options, Task
from fusewright.optimizer.process.clock import Clock
from fusewright.optimizer.process.progress import Stage, Tracker
from fusewright.optimizer.quantization.plan import PLAN_REMEDY, Format, PlanFile
from fusewright.optimizer.runtimes.loop_watch import TIME_BUDGET_S
from fusewright.optimizer.runtimes.runtime import Runtime
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError, Session
from fusewright.optimizer.targets.admission import check_model_fits, choose_runtime
from fusewright.optimizer.targets.catalogue import TARGETS
from fusewright.optimizer.targets.target import Target
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.roles import Roles, assign_roles
from fusewright.optimizer.workload.samples import Sample, SampleSet
from fusewright.optimizer.workload.states import InputUse, study_inputs

_GENERATED_SAMPLES = 4


@dataclass(frozen=True)
class Request:
    model: Path
    calibration: Path | None
    evaluation: Path | None
    plan: Path | None
    options: Options
    metric: CustomMetric | None
    baseline: Path | None = None


@dataclass(frozen=True)
class Job:
    options: Options
    target: Target
    runtime: Runtime
    """The target's own, or its stand-in."""
    source: SourceModel
    roles: Roles
    task: Task
    metric: CustomMetric | None
    replay: PlanFile | None
    input_use: InputUse
    timing_feeds: Sequence[Feed]
    scratch: Path
    clock: Clock
    tracker: Tracker
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    baseline: Path | None = None
    """The folder of an earlier job's artifacts."""

    @property
    def keeps_all_outputs(self) -> bool:
        return len(self.source.outputs) == len(self.source.model.graph.outputs)

    @property
    def format(self) -> Format:
        """What the lossy candidates are in."""
        if self.replay and self.replay.portable:
            return self.replay.portable.format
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

    def evaluator(
        self, fused: ir.Model, samples: Sequence[Sample], role: str, insides: Insides | None = None
    ) -> Evaluator:
        limited = {limit.metric for limit in self.limits if limit.strict}
        asked = Asked(self.task, limited, self.metric)
        insides, folder = insides or find_insides(fused), self.scratch / role
        return Evaluator(self.source, fused, insides, samples, self.input_use, asked, folder)

    @property
    def gate_limits(self) -> list[Limit]:
        budget = accuracy_limits(self.task, self.options.accuracy, self.metric)
        return list((budget | given_limits(self.options.gate)).values())

    @property
    def limits(self) -> list[Limit]:
        """What the search aims at: the budget, and whatever the gate asks beyond it."""
        budget = accuracy_limits(self.task, self.options.accuracy, self.metric)
        limits = [*budget.values(), *given_limits(self.options.gate).values()]
        has_labels = _have_labels(self.roles.evaluation)
        return [limit for limit in limits if has_labels or limit.metric != "top1_drop"]


def take_in(request: Request, scratch: Path, tracker: Tracker) -> Job:
    """Read and check all that the user sent, before any slow work begins."""
    options, clock = request.options, Clock(request.options.time_budget_s)
    TIME_BUDGET_S.set(options.time_budget_s)
    if options.webhook:
        raise InvalidOptionsError("Only the service sends webhooks. Leave 'webhook' out here.")
    target = TARGETS[options.target]
    runtime = choose_runtime(target, options.real_hardware).caching_in(scratch / "compiled")
    tracker.start(Stage.INTAKE, f"Reading {request.model.name}")
    replay = PlanFile.read(request.plan) if request.plan else None
    source = load_model(request.model, scratch, options.outputs)
    calibration, evaluation = (
        read_samples(path, source, options.preprocess, scratch) if path else SampleSet([])
        for path in (request.calibration, request.evaluation)
    )
    roles = assign_roles(calibration.samples, evaluation.samples, (replay or options).seed)
    if not roles.evaluation:
        shapes = next(iter(options.timing_shapes), None)
        made_up = generate_samples(source, _GENERATED_SAMPLES, options.seed, shapes)
        roles = replace(assign_roles([], made_up, options.seed), generated=True)
    has_labels = _have_labels(roles.evaluation)
    job = Job(
        options=options,
        target=target,
        runtime=runtime,
        source=source,
        roles=roles,
        task=options.task or ("classification" if has_labels else "generic"),
        metric=request.metric,
        replay=replay,
        input_use=study_inputs(source, calibration.samples or evaluation.samples),
        timing_feeds=_timing_feeds(source, roles.held_out, options),
        scratch=scratch,
        clock=clock,
        tracker=tracker,
        baseline=request.baseline,
    )
    if not has_labels and any(
        limit.strict and limit.metric == "top1_drop" for limit in job.gate_limits
    ):
        raise InvalidOptionsError(
            "max_top1_drop needs labels, and the evaluation samples have none. "
            "Add them, or limit min_agreement instead."
        )
    if replay:
        _check_replayable(job, replay)
    check_model_fits(source, target, runtime, job.timing_feeds)
    job.warnings.extend([*calibration.warnings, *evaluation.warnings])
    job.warnings.extend(sample_warnings(calibration.samples, evaluation.samples))
    if roles.overlap:
        job.warnings.append(
            "There were too few samples to hold any out, so fidelity was measured on samples "
            "that the ranges were fitted to, and may be too good."
        )
    return job


def _check_replayable(job: Job, stored: PlanFile) -> None:
    plan, precision = stored.portable or stored.native, job.options.precision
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
    if len(job.roles.calibration) < stored.calibration_samples:
        raise InvalidOptionsError(
            f"The plan was fitted to {stored.calibration_samples} calibration samples, but only "
            f"{len(job.roles.calibration)} are left after holding some out. {PLAN_REMEDY}"
        )


def _have_labels(samples: Sequence[Sample]) -> bool:
    return any(sample.labels is not None for sample in samples)


def _timing_feeds(source: SourceModel, samples: Sequence[Sample], options: Options) -> list[Feed]:
    """At the shapes that were asked for, or else a sample of middling size."""
    sizes = [sum(array.size for array in sample.load().values()) for sample in samples]
    typical = samples[sizes.index(sorted(sizes)[len(sizes) // 2])].load()
    if not options.timing_shapes:
        return [typical]
    feeds = [feed_at_shapes(source, typical, shapes) for shapes in options.timing_shapes]
    session = Session(source.path, optimize=False)
    for shapes, feed in zip(options.timing_shapes, feeds, strict=True):
        try:
            session.run(feed)
        except RuntimeRefusalError as error:
            raise InvalidOptionsError(
                f"The model does not run at the shapes {shapes}: {error} Choose other shapes."
            ) from None
    return feeds
