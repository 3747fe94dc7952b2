"""Our own entry: `fusewright optimize`, run as a user would, on the calibration samples only."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel

from benchmarks.zoo.folder import ModelFolder, staged

PORTABLE = "model.onnx"
_GATE_FAILED = 3
_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


class Job(BaseModel):
    version: str
    options: dict[str, object]
    exit_code: int
    seconds: float
    peak_mb: float
    """The resident memory of the job's largest process."""

    @property
    def delivered(self) -> bool:
        return self.exit_code in (0, _GATE_FAILED)


def stored_job(folder: ModelFolder) -> Job | None:
    if not folder.is_current(folder.job):
        return None
    return Job.model_validate_json(folder.job.read_bytes())


def run_job(command: Path, folder: ModelFolder, options: Mapping[str, object]) -> Job:
    if folder.ours.exists():
        shutil.rmtree(folder.ours)  # A failed job must not be credited with an earlier model.
    files = [folder.model, "--out", folder.ours, "--calibration", folder.calibration]
    job = run_command(command, files, options)
    with staged(folder.job) as target:
        target.write_text(job.model_dump_json(indent=2))
    return job


def run_command(command: Path, files: Sequence[object], options: Mapping[str, object]) -> Job:
    version = subprocess.check_output([command, "--version"], text=True).strip()
    arguments = [str(command), "optimize", *map(str, files), "--options", json.dumps(options)]
    start = time.perf_counter()
    with subprocess.Popen(arguments, stdout=sys.__stderr__) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return Job(
        version=version,
        options=dict(options),
        exit_code=process.returncode,
        seconds=time.perf_counter() - start,
        peak_mb=usage.ru_maxrss * _MAXRSS_BYTES / 1e6,
    )
