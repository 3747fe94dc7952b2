"""What a job for `tensorrt` found out about our CUDA kernel."""

from pydantic import Field

from fusewright.optimizer.report.record import Record


class CudaLayerCheck(Record):
    """The kernel on an INT8 layer of the delivered model, with its weights and real activations."""

    name: str
    part: str | None = Field(None, description="Its file, where the model has several")
    op: str = Field(description="With what is fused into it, such as Conv+Add+Relu")
    output_shape: list[int] = Field(description="Of the call that was timed, channels last")
    sums_exact: bool | None = Field(None, description="Null where the kernel did not finish")
    output_exact: bool | None = Field(None, description="Bit for bit as the op's definition")
    tile: str | None = Field(None, description="The fastest, as rows x channels")
    fused_ms: float | None = None
    unfused_ms: float | None = Field(None, description="With its epilogue run apart")
    passed: bool
    problem: str | None = Field(None, description="Why it failed")


class UncheckedLayer(Record):
    node: str
    part: str | None = None
    reason: str


class CudaVerification(Record):
    not_run: str | None = Field(None, description="Why the kernel was not run")
    device: str | None = Field(None, description="The GPU and its architecture")
    layers: list[CudaLayerCheck] = Field([], description="Those that it ran")
    unchecked: list[UncheckedLayer] = Field([], description="The other INT8 layers")
