"""Times the gate's artifact together with the same artifact of an earlier job.

Stored timings are never used: those of another day or machine cannot be compared.
"""

import filecmp
from pathlib import Path

from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import BadInputError, InvalidOptionsError
from fusewright.optimizer.gate.checks import not_timed
from fusewright.optimizer.gate.regression import regression_limit
from fusewright.optimizer.intake.interfaces import input_mismatch
from fusewright.optimizer.intake.model import load_model
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.slowdown import regression_in, time_pair
from fusewright.optimizer.options import Options, check_baseline_options
from fusewright.optimizer.report import Estimate, Regression, Summary
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.selection.delivery import Delivery


def check_baseline(folder: Path | None, options: Options) -> None:
    """Before any slow work. What the folder holds is the gate's concern."""
    check_baseline_options(options, has_baseline=folder is not None)
    if folder is not None and not folder.is_dir():
        raise InvalidOptionsError(
            f"The baseline {folder} is not a folder. Give the output folder of an earlier job."
        )


def time_against_baseline(job: Job, summary: Summary, delivery: Delivery) -> Regression | None:
    """None without a baseline, or if the gate's artifact was not delivered."""
    gate = job.options.gate
    judged = summary if gate.artifact == artifacts.MODEL else summary.native
    if job.baseline is None or judged is None:
        return None
    old, new = job.baseline / gate.artifact, delivery.models[gate.artifact]

    def untimed(**why: object) -> Regression:
        return Regression.model_validate(
            {"job": gate.baseline_job, "artifact": gate.artifact, **why}
        )

    if judged.optimized_ms is None:
        return untimed(problem=not_timed(judged))
    if not old.is_file():
        return untimed(
            problem=f"The baseline has no {gate.artifact}. Choose a job that delivered one."
        )
    if _are_identical(old, new.path):
        return untimed(identical=True, percent=Estimate(value=0, interval=(0, 0), samples=0))
    job.tracker.log("Timing the result together with the baseline")
    # Both get this job's library. One in the baseline's folder is a user's code, and never loaded.
    library, feeds = new.candidate.ops_library, job.workload.timing_feeds
    try:
        baseline = load_model(old, job.scratch / "baseline", None)
        if mismatch := input_mismatch(job.workload.source, baseline, feeds):
            return untimed(
                problem=f"The baseline's {gate.artifact} {mismatch}. "
                "Choose a baseline job whose model is fed as this one is."
            )
        incumbent = job.open(baseline.path, library)
        for feed in feeds:
            incumbent.run(feed)
    except (BadInputError, RuntimeRefusalError) as error:
        return untimed(problem=f"The baseline cannot be run: {error!s:.600}")
    limit = regression_limit(gate.max_regression_pct).bound
    timings = time_pair(incumbent, job.open(new.path, library), feeds, job.timing_seconds, limit)
    return regression_in(timings, feeds, limit, gate.artifact, gate.baseline_job)


def _are_identical(one: Path, other: Path) -> bool:
    def weights(model: Path) -> Path:
        return model.with_name(artifacts.weights_of(model.name))

    def same(a: Path, b: Path) -> bool:
        return a.is_file() and filecmp.cmp(a, b, shallow=False)

    return same(one, other) and (not weights(other).exists() or same(weights(one), weights(other)))
