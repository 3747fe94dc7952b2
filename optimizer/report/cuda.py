"""What a job for `tensorrt` found out about our CUDA kernel."""

from pydantic import Field

from fusewright.optimizer.report.record import Record


class CudaVerification(Record):
    not_run: str | None = Field(None, description="Why the kernel was not run")
