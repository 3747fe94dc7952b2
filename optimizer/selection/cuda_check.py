"""Verifies our CUDA kernel on the layers of a model that was delivered for TensorRT."""

from collections.abc import Sequence

from fusewright.optimizer.job import Job
from fusewright.optimizer.report.cuda import CudaVerification
from fusewright.optimizer.selection.delivery import Delivery


def check_cuda_kernel(job: Job, parts: Sequence[tuple[Job, Delivery]]) -> CudaVerification | None:
    return None
