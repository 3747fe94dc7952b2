"""The stages in order."""

import math
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import OutOfMemoryError
from fusewright.optimizer.fusion.fuse import Fused, fuse
from fusewright.optimizer.graph.drafts import shelved
from fusewright.optimizer.graph.files import weight_files
from fusewright.optimizer.job import Job, take_in
from fusewright.optimizer.measure.metrics.metric import CustomMetric
from fusewright.optimizer.options import Options, parse_options
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.process.output import refuse_overwriting, staged
from fusewright.optimizer.process.progress import ProgressCallback, Stage, Tracker
from fusewright.optimizer.quantization.plan import PlanFile
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.assemble import assemble_report
from fusewright.optimizer.reporting.render.write import write_reports
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.search.formats.catalogue import search_format
from fusewright.optimizer.selection.baseline import check_baseline
from fusewright.optimizer.selection.benchmark import run_benchmark
from fusewright.optimizer.selection.choice import choose
from fusewright.optimizer.selection.delivery import Delivery, deliver
from fusewright.optimizer.selection.reserve import with_time_to_finish
from fusewright.optimizer.workload.samples import feeds_of

File = str | PathLike[str]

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
    source, samples, tracker = Path(model), (calibration, evaluation), Tracker(on_progress)
    refuse_overwriting(Path(out), [source, *samples])
    try:
        with (
            staged(Path(out)) as folder,
            tempfile.TemporaryDirectory(prefix="fusewright-") as scratch,
        ):
            given = (plan, metric, baseline, deadline_s)
            job = take_in(source, samples, options, Path(scratch), tracker, *given)
            refuse_overwriting(Path(out), weight_files(job.workload.source.model))
            job = job.with_shelved_weights()  # The parsed file goes with the last name for it.
            return _run(job, folder)
    except MemoryError as error:
        raise OutOfMemoryError(
            "The job ran out of memory. Give it more, or time at smaller shapes."
        ) from error


def _run(job: Job, folder: Path) -> Report:
    job = with_time_to_finish(job)
    fused, measured_fusions = _fuse(job)
    job = job.with_every_branch(fused.model)
    held_out = job.evaluator(fused.model, job.workload.roles.held_out, "held-out")
    searched = search_format(job, fused.model, held_out)
    benchmark = run_benchmark(job, fused, searched, held_out)
    delivery = deliver(job, fused, searched, benchmark, choose(job, benchmark), folder)
    report = assemble_report(job, fused, searched, delivery)
    _write_plan(job, report, delivery, measured_fusions, folder)
    write_reports(report, folder)
    for name, script in job.target.scripts.items():
        text = script(job.workload.source.model, job.workload.timing_feeds)
        (folder / name).write_text(text, "utf-8")
    job.tracker.advance(1.0, report.verdict)
    return report


def _fuse(job: Job) -> tuple[Fused, list[bool]]:
    """Also returns what timing said of each optional fusion, which a replay must repeat."""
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
    feeds = list(feeds_of(job.workload.roles.held_out[:count]))
    stays_float = job.options.precision == "fp32" or not job.workload.roles.calibration
    tunes = job.replay.outcome == "fused" if job.replay else stays_float
    fused = fuse(source, feeds, job.scratch, judge, job.runtime is CPU, tunes)
    model = shelved(fused.model, job.scratch)
    lossless = model if fused.lossless is fused.model else shelved(fused.lossless, job.scratch)
    return replace(fused, model=model, lossless=lossless), answers


def _write_plan(
    job: Job, report: Report, delivery: Delivery, measured_fusions: list[bool], folder: Path
) -> None:
    plans = {name: model.candidate.plan for name, model in delivery.models.items()}
    plan = PlanFile(
        target=job.options.target,
        seed=(job.replay or job.options).seed,
        calibration_samples=report.samples.calibration,
        covariance_span=job.covariance_span,
        measured_fusions=measured_fusions,
        tuning=[each.rule for each in delivery.tuning],
        outcome=report.summary.outcome,
        portable=plans[artifacts.MODEL],
        native=plans.get(artifacts.NATIVE_MODEL),
    )
    (folder / artifacts.PLAN).write_text(plan.model_dump_json(indent=1) + "\n", "utf-8")
