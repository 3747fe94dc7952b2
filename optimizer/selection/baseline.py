"""Times the gate's artifact together with the same artifact of an earlier job.

Stored timings are never used: those of another day or machine cannot be compared.
"""

import filecmp
from collections.abc import Mapping, Sequence
from pathlib import Path

from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import BadInputError, InvalidOptionsError
from fusewright.optimizer.gate.checks import not_timed
from fusewright.optimizer.gate.regression import regression_limit
from fusewright.optimizer.intake.interfaces import input_mismatch
from fusewright.optimizer.intake.model import load_model
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.memory import Model
from fusewright.optimizer.measure.slowdown import regression_in, time_pair
from fusewright.optimizer.options import Options, check_baseline_options
from fusewright.optimizer.report import Estimate, Regression, Summary
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.workload.workload import Workload


def check_baseline(folder: Path | None, options: Options) -> None:
    """Before any slow work. What the folder holds is the gate's concern."""
    check_baseline_options(options, has_baseline=folder is not None)
    if folder is not None and not folder.is_dir():
        raise InvalidOptionsError(
            f"The baseline {folder} is not a folder. Give the output folder of an earlier job."
        )


def time_against_baseline(
    job: Job, summary: Summary, delivered: Mapping[str, Sequence[Model]]
) -> Regression | None:
    """`delivered` has each artifact's files. None without a baseline, or without the gate's."""
    gate = job.options.gate
    judged = summary if gate.artifact == artifacts.MODEL else summary.native
    if job.baseline is None or judged is None:
        return None
    parts, new = job.workload.parts or [job.workload], delivered[gate.artifact]
    old = _files_in(job.baseline, job.workload, gate.artifact)

    def untimed(**why: object) -> Regression:
        return Regression.model_validate(
            {"job": gate.baseline_job, "artifact": gate.artifact, **why}
        )

    if judged.optimized_ms is None:
        return untimed(problem=not_timed(judged))
    if missing := [path.name for path in old if not path.is_file()]:
        return untimed(
            problem=f"The baseline has no {missing[0]}. Choose a job that delivered one."
        )
    if all(_are_identical(one, other) for one, (other, _) in zip(old, new, strict=True)):
        return untimed(identical=True, percent=Estimate(value=0, interval=(0, 0), samples=0))
    job.tracker.log("Timing the result together with the baseline")
    # Both get this job's library. One in the baseline's folder is a user's code, and never loaded.
    library, feeds = next((its for _, its in new if its), None), job.workload.timing_feeds
    try:
        baselines = [load_model(path, job.scratch / "baseline", None) for path in old]
        for part, baseline in zip(parts, baselines, strict=True):
            if mismatch := input_mismatch(part.source, baseline, part.timing_feeds):
                return untimed(
                    problem=f"The baseline's {baseline.file_name} {mismatch}. "
                    "Choose a baseline job whose model is fed as this one is."
                )
        incumbent = job.open_whole([(each.path, library) for each in baselines])
        for feed in feeds:
            incumbent.run(feed)
    except (BadInputError, RuntimeRefusalError) as error:
        return untimed(problem=f"The baseline cannot be run: {error!s:.600}")
    limit = regression_limit(gate.max_regression_pct).bound
    timings = time_pair(incumbent, job.open_whole(new), feeds, job.timing_seconds, limit)
    return regression_in(timings, feeds, limit, gate.artifact, gate.baseline_job)


def _files_in(folder: Path, workload: Workload, artifact: str) -> list[Path]:
    """A part that has no native file takes its place in that set with its portable one."""
    names = [each.source.file_name for each in workload.parts] or [artifacts.MODEL]
    own = [folder / artifacts.of_part(name, artifact) for name in names]
    if not any(path.is_file() for path in own):
        return own
    return [
        path if path.is_file() else folder / name for path, name in zip(own, names, strict=True)
    ]


def _are_identical(one: Path, other: Path) -> bool:
    def weights(model: Path) -> Path:
        return model.with_name(artifacts.weights_of(model.name))

    def same(a: Path, b: Path) -> bool:
        return a.is_file() and filecmp.cmp(a, b, shallow=False)

    return same(one, other) and (not weights(other).exists() or same(weights(one), weights(other)))
