"""A finished job's report, read back from the blobs."""

from pydantic import ValidationError

from optimizer.artifacts import REPORT_JSON
from optimizer.report import Report
from store import artifacts
from store.blobs import Blobs
from store.errors import DamagedBlobError
from store.tables import Job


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
