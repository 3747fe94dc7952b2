"""Copies what a job needs into its scratch folder."""

import os
from collections.abc import Callable
from pathlib import Path

from fusewright.optimizer import artifacts as names
from fusewright.optimizer.process.child import ChildRequest
from fusewright.store import submissions
from fusewright.store.backends import Backends
from fusewright.store.tables import Job
from fusewright.store.views import without_secrets
from fusewright.worker.scratch import Scratch


def prepare(
    backends: Backends, job: Job, scratch: Scratch, check: Callable[[], None]
) -> ChildRequest:
    """`check` is called now and then, and may raise to end the copying."""

    def fetch(role: str, name: str, sha256: str) -> Path:
        path = scratch.input_path(role, name)
        backends.blobs.download(sha256, path, check)
        return path

    files = {role: fetch(role, file.name, file.sha256) for role, file in job.uploads.items()}
    if job.plan_sha256:
        files["plan"] = fetch("plan", job.plan_name or names.PLAN, job.plan_sha256)
    if job.baseline_id:
        with backends.database.transaction() as session:
            delivered = submissions.baseline_of(session, job.baseline_id).artifacts
        for artifact in delivered:
            if _is_timed(artifact.name):
                files["baseline"] = fetch("baseline", artifact.name, artifact.sha256).parent
    settings = backends.settings
    return ChildRequest(
        **files,
        out=scratch.out,
        options=without_secrets(job.options),
        memory_mb=settings.job_memory_mb,
        deadline_s=settings.job_timeout_s,
        parent_pid=os.getpid(),
        timing_lock=settings.timing_lock or settings.data_dir / "timing.lock",
    )


def _is_timed(name: str) -> bool:
    """Models alone, whole or in parts: a child loads no library but the one that is installed."""
    return names.is_model(name) and ".fused.onnx" not in name
