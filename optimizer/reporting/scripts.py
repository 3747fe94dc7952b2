"""The scripts that a target delivers beside its models."""

from pathlib import Path

from fusewright.optimizer import artifacts
from fusewright.optimizer.job import Job


def write_scripts(job: Job, folder: Path) -> None:
    parts = {artifacts.of_part(x.source.file_name, artifacts.MODEL): x for x in job.workload.parts}
    originals = {
        name: (each.source.model, [*job.expected_calls.taken_by(each.source.model)])
        for name, each in (parts or {artifacts.MODEL: job.workload}).items()
    }
    for name, script in job.target.scripts.items():
        (folder / name).write_text(script(originals), "utf-8")
