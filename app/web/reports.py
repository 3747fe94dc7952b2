"""A finished job's report, read back from the blobs."""

from pydantic import ValidationError

from fusewright.optimizer.artifacts import REPORT_JSON
from fusewright.optimizer.report import Report
from fusewright.store import artifacts
from fusewright.store.blobs import Blobs
from fusewright.store.errors import DamagedBlobError
from fusewright.store.tables import Job


def report_of(blobs: Blobs, job: Job) -> Report:
    """Raises DamagedBlobError."""
    content = b"".join(artifacts.read(blobs, job, artifacts.find(job, REPORT_JSON)))
    try:
        return Report.model_validate_json(content)
    except ValidationError as error:
        raise DamagedBlobError(
            f"The report of job {job.id} cannot be read. If a newer release wrote it, "
            "upgrade this server; otherwise run the job again."
        ) from error
