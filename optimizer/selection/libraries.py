"""Delivers the kernel library for each of the job's `platforms`."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx_ir as ir

from fusewright.optimizer.artifacts import LIBRARIES, NATIVE_MODEL
from fusewright.optimizer.errors import OptimizerError
from fusewright.optimizer.job import Job
from fusewright.optimizer.native.library import PLATFORMS, library_path, own_platform
from fusewright.optimizer.native.verify import Verifier
from fusewright.optimizer.report import PlatformLibrary
from fusewright.optimizer.search.verified import verification_feeds
from fusewright.optimizer.selection.delivery import Delivery


def deliver_libraries(
    job: Job, parts: Sequence[tuple[Job, Delivery]], folder: Path
) -> list[PlatformLibrary]:
    """None without a native model."""
    delivered = ((its_job, each.models.get(NATIVE_MODEL)) for its_job, each in parts)
    native = [(its_job, x.candidate.model) for its_job, x in delivered if x and x.candidate.model]
    libraries = []
    for platform in dict.fromkeys(job.options.platforms if native else ()):
        path = Path(shutil.copy(library_path(platform), folder / LIBRARIES[platform]))
        needs, checked = PLATFORMS[platform]
        if platform == own_platform():
            for its_job, model in native:
                _verify(path, its_job, model)
            checked = "run"
        libraries.append(
            PlatformLibrary(platform=platform, file=path.name, needs=needs, checked=checked)
        )
    return libraries


def _verify(library: Path, job: Job, model: ir.Model) -> None:
    """Another compiler built it, so the default library's checks say nothing of it."""
    with TemporaryDirectory(dir=job.scratch) as folder:
        feeds, threads = verification_feeds(job, model), job.options.threads
        checks = Verifier(library, feeds, Path(folder), threads).check(model)
    if failed := next((check for check in checks if not check.passed), None):
        raise OptimizerError(
            f"In {library.name}, the kernel of '{failed.name}' failed: {failed.problem}. "
            "Please report this. Without that platform, the job delivers the default library."
        )
