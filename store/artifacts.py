"""A job's files: into the blobs when it ends, and out again on download."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from pydantic import ValidationError

from fusewright.optimizer import artifacts as names
from fusewright.optimizer.report import Report
from fusewright.store import blob_gc, bundle
from fusewright.store.backends import Backends
from fusewright.store.blobs import Blobs, digest_of, verified
from fusewright.store.errors import ConflictError, DamagedBlobError, NotFoundError
from fusewright.store.tables import Artifact, Job, Status


def save(
    backends: Backends, job_id: str, folder: Path, files: Sequence[str] = ()
) -> list[Artifact]:
    """Store what a run left in `folder`, with its report's `files`.

    Returns the rows, the bundle's last, yet to be added.
    """
    rows: list[Artifact] = []
    for place in names.of_a_run(files):
        if (folder / place).is_file():
            with (folder / place).open("rb") as file:
                name, digest = names.as_served(place), blob_gc.keep(backends, file)
            rows.append(Artifact(job_id=job_id, name=name, position=len(rows), **asdict(digest)))
    archive = Artifact(
        job_id=job_id,
        name=names.BUNDLE,
        position=len(rows),
        bundle_format=bundle.FORMAT,
        **asdict(digest_of(bundle.read(backends.blobs, rows))),
    )
    return [*rows, archive]


def find(job: Job, name: str) -> Artifact:
    if not job.status.is_final:
        raise ConflictError(f"The job is still {job.status}, so it has no {name}. Wait for it.")
    if job.status != Status.SUCCEEDED:
        raise NotFoundError(f"The job has no {name}: its status is {job.status}. See its log.")
    for artifact in job.artifacts:
        if artifact.name == name:
            return artifact
    delivered = ", ".join(artifact.name for artifact in job.artifacts)
    raise NotFoundError(f"The job has no artifact '{name}'. It has {delivered}.")


def read(blobs: Blobs, job: Job, artifact: Artifact, span: range | None = None) -> Iterator[bytes]:
    """Stream a span of an artifact, or all of it against its checksum."""
    if artifact.bundle_format is None:
        chunks = blobs.read(artifact.sha256, span)
    else:
        chunks = bundle.read(
            blobs, job.artifacts[: artifact.position], span, artifact.bundle_format
        )
    return chunks if span else verified(chunks, artifact.sha256)


def report_of(blobs: Blobs, job: Job) -> Report:
    """Raises DamagedBlobError."""
    content = b"".join(read(blobs, job, find(job, names.REPORT_JSON)))
    try:
        return Report.model_validate_json(content)
    except ValidationError as error:
        raise DamagedBlobError(
            f"The report of job {job.id} cannot be read. If a newer release wrote it, "
            "upgrade this server; otherwise run the job again."
        ) from error
