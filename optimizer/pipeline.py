"""The stages in order."""

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import OutOfMemoryError
from fusewright.optimizer.fusion.fuse import Fused, fuse
from fusewright.optimizer.graph.drafts import shelved
from fusewright.optimizer.graph.files import weight_files
from fusewright.optimizer.intake.companions import bring_along
from fusewright.optimizer.job import Job, take_in
from fusewright.optimizer.measure.metrics.metric import CustomMetric
from fusewright.optimizer.options import Options, check_point, parse_options
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.process.output import files_to_copy, refuse_overwriting, staged
from fusewright.optimizer.process.progress import ProgressCallback, Stage, Tracker
from fusewright.optimizer.quantization.plan import PlanFile
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.assemble import assemble_report
from fusewright.optimizer.reporting.held_back import held_back
from fusewright.optimizer.reporting.parts import assemble_whole
from fusewright.optimizer.reporting.points import frontier_of, with_frontiers
from fusewright.optimizer.reporting.render.write import write_reports
from fusewright.optimizer.reporting.scripts import write_scripts
from fusewright.optimizer.reporting.stored_outputs import store_outputs
from fusewright.optimizer.reporting.triton import deserves_serving_native, write_triton_configs
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.search.formats.catalogue import search_format
from fusewright.optimizer.search.shares import drop_exclusions_that_match, jobs_of_parts
from fusewright.optimizer.selection.baseline import check_baseline
from fusewright.optimizer.selection.benchmark import run_benchmark
from fusewright.optimizer.selection.choice import choose
from fusewright.optimizer.selection.cuda_check import check_cuda_kernel
from fusewright.optimizer.selection.delivery import Delivery, deliver
from fusewright.optimizer.selection.libraries import deliver_libraries
from fusewright.optimizer.selection.parts import deliver_parts
from fusewright.optimizer.selection.reserve import with_time_to_finish
from fusewright.optimizer.selection.searched import Searched
from fusewright.optimizer.workload.samples import every_feed_of

File = str | PathLike[str]
Parts = Sequence[tuple[Searched, Delivery]]

# A small model costs little to run, and more samples reach more of its branches.
_FUSION_CHECK_SAMPLES, _SMALL_MODEL_CHECK_SAMPLES, _SMALL_MODEL_BYTES = 4, 16, 10_000_000


def optimize(
    model: File,
    out: File,
    *,
    calibration: File | None = None,
    evaluation: File | None = None,
    plan: File | None = None,
    baseline: File | None = None,
    options: Options | Mapping[str, Any] | str | None = None,
    metric: CustomMetric | None = None,
    on_progress: ProgressCallback | None = None,
    deadline_s: float = math.inf,
) -> Report:
    """Write the fastest model within the accuracy budget, and the evidence, into `out`.

    `baseline` is the folder of an earlier job, whose model the gate times beside the new one.
    `deadline_s` is when the caller will stop it: the search then ends in time to deliver.
    Raises OptimizerError, whose `code` says what kind of failure it is. A failed gate is none.
    """
    calibration, evaluation, plan, baseline = (
        Path(p) if p else None for p in (calibration, evaluation, plan, baseline)
    )
    options = parse_options(options)
    check_baseline(baseline, options)
    check_point(options, has_plan=plan is not None)
    source, samples, tracker = Path(model), (calibration, evaluation), Tracker(on_progress)
    refuse_overwriting(Path(out), [source, *samples])
    try:
        with (
            staged(Path(out)) as folder,
            tempfile.TemporaryDirectory(prefix="fusewright-") as scratch,
        ):
            given = (plan, metric, baseline, deadline_s)
            job = take_in(source, samples, options, Path(scratch), tracker, *given)
            companions = _check_output(job, Path(out))
            job = job.with_shelved_weights()  # The parsed file goes with the last name for it.
            return _run(with_time_to_finish(job), folder, companions)
    except MemoryError as error:
        raise OutOfMemoryError(
            "The job ran out of memory. Give it more, or time at smaller shapes."
        ) from error


def _check_output(job: Job, out: Path) -> dict[str, Path]:
    """That nothing of the user's will be lost there. Returns the files to bring along."""
    workload, sources = job.workload, [x.source for x in job.workload.parts or [job.workload]]
    models = [
        artifacts.of_part(x.source.file_name, n) for x in workload.parts for n in artifacts.MODELS
    ]
    inputs = [path for each in sources for path in (each.path, *weight_files(each.model))]
    refuse_overwriting(out, inputs, [*models, *map(artifacts.weights_of, models)])
    return files_to_copy(out, workload.companions)


def _run(job: Job, folder: Path, companions: Mapping[str, Path]) -> Report:
    report, plan, parts = (_optimize_parts if job.workload.parts else _optimize_one)(job, folder)
    try:
        report = _with_ways_forward(job, report, plan, parts, folder)
    except Exception as error:  # Advice must not cost the result.
        job.tracker.log(f"The report lacks the frontier's other points, and advice: {error!r:.300}")
    report = _made_deployable(job, report, [(x.job, delivery) for x, delivery in parts], folder)
    bring_along(companions, folder, None if job.workload.parts else job.workload.source.path.name)
    report = report.model_copy(update={"files": [*report.files, *companions]})
    (folder / artifacts.PLAN).write_text(plan.as_text(), "utf-8")
    write_scripts(job, folder)
    write_reports(report, folder)
    job.tracker.advance(1.0, report.verdict)
    return report


def _optimize_one(job: Job, folder: Path) -> tuple[Report, PlanFile, Parts]:
    found = _search(job)
    job = found.job
    delivery = deliver(job, found.fused, found.result, found.benchmark, found.choice, folder)
    return *_record(found, delivery), [(found, delivery)]


def _optimize_parts(job: Job, folder: Path) -> tuple[Report, PlanFile, Parts]:
    by_file = {each.workload.source.file_name: _search(each) for each in jobs_of_parts(job)}
    searches = [by_file[part.source.file_name] for part in job.workload.parts]
    drop_exclusions_that_match([each.result for each in searches])
    delivery = deliver_parts(job, searches, folder)
    reports, plans = zip(*map(_record, searches, delivery.parts), strict=True)
    report = assemble_whole(job, delivery, reports)
    # All that the parts were offered, though each may have had time for fewer.
    offered = len(job.workload.roles.calibration) if report.samples.calibration else 0
    whole = plans[0].model_dump(include={"target", "seed", "covariance_span"}) | {
        "calibration_samples": offered,
        "outcome": report.summary.outcome,
        "parts": {each.model.file_name: plan for each, plan in zip(reports, plans, strict=True)},
    }
    plan = PlanFile(**whole, measured_fusions=[], portable=None, native=None)
    return report, plan, [*zip(searches, delivery.parts, strict=True)]


def _with_ways_forward(
    job: Job, report: Report, plan: PlanFile, parts: Parts, folder: Path
) -> Report:
    """The other points of the frontier, and what would help where little was gained."""
    frontiers = [
        frontier_of(found, delivery.benchmark, part)
        for part, (found, delivery) in enumerate(parts, 1 if report.parts else 0)
    ]
    report, with_points = with_frontiers(report, plan, frontiers)
    advice = held_back(job, report, [(found.job, delivery) for found, delivery in parts])
    if with_points:
        (folder / artifacts.FRONTIER).write_text(with_points.as_text(), "utf-8")
    return report.model_copy(update={"held_back": advice})


def _made_deployable(
    job: Job, report: Report, parts: Sequence[tuple[Job, Delivery]], folder: Path
) -> Report:
    """Writes what it takes to run the result on other machines, and to check it there."""
    if job.options.include_samples:
        store_outputs(parts, folder)
    configs = write_triton_configs(parts, folder, deserves_serving_native(job, report.summary))
    files = [*report.files, *configs] if job.workload.parts else report.files
    libraries = deliver_libraries(job, parts, folder)
    cuda = check_cuda_kernel(job, parts)
    return report.model_copy(
        update={"files": files, "libraries": libraries, "cuda_verification": cuda}
    )


def _search(job: Job) -> Searched:
    fused, measured_fusions = _fuse(job)
    job = job.with_every_branch(fused.model)
    held_out = job.evaluator(fused.model, job.workload.roles.held_out, "held-out")
    result = search_format(job, fused.model, held_out)
    benchmark = run_benchmark(job, fused, result, held_out)
    return Searched(job, fused, measured_fusions, result, benchmark, choose(job, benchmark))


def _fuse(job: Job) -> tuple[Fused, list[bool]]:
    job.tracker.start(Stage.FUSE, "Fusing")
    answers: list[bool] = []
    stored = job.replay.measured_fusions if job.replay else []

    def judge(candidate: Path, incumbent: Path) -> bool:
        if job.replay:  # What the earlier job did not time has not won.
            answers.append(len(answers) < len(stored) and stored[len(answers)])
        else:  # What cannot be timed has not won.
            can_time = job.runtime.guides_search and job.clock.allows(Phase.FUSION)
            answers.append(can_time and job.is_faster(candidate, incumbent))
        return answers[-1]

    source = job.workload.source
    is_small = source.size_bytes < _SMALL_MODEL_BYTES
    count = _SMALL_MODEL_CHECK_SAMPLES if is_small else _FUSION_CHECK_SAMPLES
    feeds = list(islice(every_feed_of(job.workload.roles.held_out), count))
    stays_float = job.options.precision == "fp32" or not job.workload.roles.calibration
    tunes = job.replay.outcome == "fused" if job.replay else stays_float
    fused = fuse(
        source, feeds, job.scratch, judge, job.runtime is CPU, tunes, job.target.builds_engines
    )
    model = shelved(fused.model, job.scratch)
    lossless = model if fused.lossless is fused.model else shelved(fused.lossless, job.scratch)
    return replace(fused, model=model, lossless=lossless), answers


def _record(found: Searched, delivery: Delivery) -> tuple[Report, PlanFile]:
    job, report = found.job, assemble_report(found.job, found.fused, found.result, delivery)
    plans = {name: model.candidate.plan for name, model in delivery.models.items()}
    return report, PlanFile(
        target=job.options.target,
        seed=(job.replay or job.options).seed,
        calibration_samples=report.samples.calibration,
        covariance_span=job.covariance_span,
        measured_fusions=found.measured_fusions,
        tuning=[each.rule for each in delivery.tuning],
        outcome=report.summary.outcome,
        portable=plans[artifacts.MODEL],
        native=plans.get(artifacts.NATIVE_MODEL),
    )
