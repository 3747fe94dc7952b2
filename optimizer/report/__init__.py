"""The evidence of a run: `report.json`. Pydantic only, so that the API can read it.

Stored reports must open in every later release: add fields with defaults, and remove none.
"""

import re
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, computed_field, model_validator

from fusewright.optimizer.report.cuda import CudaVerification
from fusewright.optimizer.report.examples import Example
from fusewright.optimizer.report.record import Record
from fusewright.optimizer.sample_size import samples_to_settle

SCHEMA_VERSION = 1
# The cap on an SQNR, which stands for no error at all: JSON has no infinity.
MAX_DB = 150.0
ORIGINAL = "original"
"""The name of the uploaded model, among candidates and timings."""

ERRORS = ("top1_drop", "kl", "perplexity", "wer", "true_wer", "spectral_db")
"""The metrics in which lower is better."""
OF_ORIGINAL = "_of_original"
"""After a metric's name, for the original's own figure on the same samples."""

Outcome = Literal["quantized", "fused", "unchanged", "compared"]
Precision = Literal["fp32", "fp16", "int8", "int4", "mixed"]
Verdict = Literal["passed", "inconclusive", "failed"]
Interval = tuple[float, float]


class Estimate(Record):
    value: float
    interval: Interval = Field(description="95%")
    samples: int


class WorstSample(Record):
    name: str
    sqnr_db: float


class Transcript(Record):
    """What the two models wrote for one sample."""

    name: str
    original: str
    optimized: str


class Fidelity(Record):
    """How close a model's outputs are to those of the original, run without optimizations."""

    samples: int
    metrics: dict[str, Estimate] = Field(
        description="By name: sqnr_db, agreement, top1, top1_drop, cosine, mask_iou, box_f1, "
        "rank_correlation, kl, perplexity, wer, true_wer, spectral_db, same_length"
    )
    output_sqnr_db: dict[str, float] = Field(
        {}, description="By output, and by inner tensor ahead of a selection or a Softmax"
    )
    sqnr_db_by_use: dict[str, float] = Field(
        {}, description="Where it was also run as a stream or in batches. The worst use counts"
    )
    collapsed_channels: int = Field(0, description="They vary in the original but not here")
    worst_samples: list[WorstSample] = []
    transcripts: list[Transcript] = Field([], description="Those that differ most, if any do")
    non_finite_outputs: list[str] = Field(
        [], description="They hold NaN or infinity where the original is finite. The SQNR is -150"
    )
    non_finite_in_reference: list[str] = Field(
        [], description="The original holds NaN or infinity there. The SQNR leaves those values out"
    )

    @property
    def has_float_output(self) -> bool:
        """Without one, the SQNR stands at its cap and says nothing."""
        sqnr = self.metrics.get("sqnr_db")
        return bool(self.output_sqnr_db) or (sqnr is not None and sqnr.value < MAX_DB)


class Timing(Record):
    """Latency, measured in turns with the original under its runtime's default optimizations."""

    p50_ms: float
    p95_ms: float
    p50_ci_ms: Interval
    delta_ms: float = Field(description="Against the original; negative is faster")
    speedup: float
    speedup_ci: Interval
    rounds: int


class Candidate(Record):
    """A model that was built and measured. The first in a report is the original."""

    name: str
    precision: Precision
    native: bool
    quantized_layers: int
    timing: Timing | None = Field(description="Null where the target could not be run")
    size_bytes: int
    size_ratio: float
    peak_memory_mb: float | None = Field(description="To load it and run it, in a new process")
    fidelity: Fidelity = Field(description="On the held-out samples that steer the search")
    within_budget: bool
    on_frontier: bool = Field(description="No other of its kind is both faster and more accurate")
    delivered_as: str | None = Field(description="An artifact's name")
    verdict: str = Field(description="Why it won or lost")
    point: int | None = Field(None, description="Its number, for the option `point`")
    has_plan: bool = Field(False, description="Whether that option can deliver it")


class EstimatedPoint(Record):
    """A plan on the search's frontier that was never built. Nothing here was measured."""

    point: int = Field(description="Its number, for the option `point`")
    name: str
    native: bool
    speedup: float
    metrics: dict[str, float]


class HeldBack(Record):
    """Why the job gained little, and the one change that would help most."""

    cause: str
    remedy: str
    options: dict[str, Any] = Field({}, description="Those to change for it")
    needs_samples: bool = False


class PhaseTiming(Record):
    """One of the calls that were timed, such as a decoder's `prefill` or its `decode`."""

    name: str
    shapes: dict[str, list[int]]
    weight: float = Field(description="The summary's latency is the sum of the phases' times these")
    baseline_ms: float
    optimized_ms: float
    speedup: float
    speedup_ci: Interval
    baseline_tokens_per_s: float | None = Field(None, description="Only for a decoder")
    optimized_tokens_per_s: float | None = None


class ModelSummary(Record):
    """A delivered model, timed afresh and judged on the evaluation samples."""

    outcome: Outcome = Field(description="`compared` in a comparison, and only there")
    baseline_ms: float | None
    optimized_ms: float | None
    speedup: float | None = Field(description="Over the original with default optimizations")
    speedup_ci: Interval | None
    sqnr_db: float
    size_ratio: float
    verified_on: str
    candidate: str
    baseline_p95_ms: float | None
    optimized_p95_ms: float | None
    speedup_over_unoptimized: float | None
    noisy: bool = Field(description="The original, timed against itself, did not come out level")
    size_bytes: int
    peak_memory_mb: float | None
    fidelity: Fidelity
    timed_shapes: list[dict[str, list[int]]] = Field(
        [], description="The inputs' shapes in each phase"
    )
    phases: list[PhaseTiming] = Field([], description="Empty where the target could not be run")


class Summary(ModelSummary):
    """Describes `model.onnx`, all parts together, or in a comparison the second model."""

    native: ModelSummary | None
    cautions: list[str] = Field([], description="The report's, for those who see only a job")


class GateCheck(Record):
    name: str
    limit: float
    value: float | None = Field(description="Null where it could not be measured")
    passed: bool
    detail: str = ""
    interval: Interval | None = Field(None, description="95%, where the value is an estimate")
    samples: int | None = Field(None, description="Those that an accuracy figure rests on")

    @model_validator(mode="before")
    @classmethod
    def _read_samples_from_the_detail(cls, given: Any) -> Any:
        """Checks that were stored without the field have the count only there."""
        if isinstance(given, dict) and "samples" not in given:
            found = re.search(r" on (\d+) samples\.", str(given.get("detail")))
            return given | {"samples": int(found[1])} if found else given
        return given

    # Derived, so that reports and jobs that were stored without them have them too.
    @computed_field(  # type: ignore[prop-decorator]
        description="`inconclusive` if the value misses a default limit and its interval does not"
    )
    @property
    def verdict(self) -> Verdict:
        if not self.passed:
            return "failed"
        sign = {"min_": 1, "max_": -1}.get(self.name[:4], 0)
        is_missed = self.value is not None and sign * (self.value - self.limit) < 0
        return "inconclusive" if is_missed else "passed"

    @computed_field(  # type: ignore[prop-decorator]
        description="About how many evaluation samples would settle an inconclusive check"
    )
    @property
    def samples_needed(self) -> int | None:
        if self.verdict != "inconclusive" or self.value is None:
            return None
        if not (self.interval and self.samples):
            return None
        hope = max(self.interval) if self.value < self.limit else min(self.interval)
        return samples_to_settle(self.name[4:], self.value, self.limit, hope, self.samples)


class Gate(Record):
    passed: bool
    checks: list[GateCheck]
    artifact: str = Field("model.onnx", description="In a comparison, the second model's file")

    @computed_field(  # type: ignore[prop-decorator]
        description="The worst of the checks'. An inconclusive gate counts as `passed`"
    )
    @property
    def verdict(self) -> Verdict:
        if not self.passed:
            return "failed"
        is_open = any(check.verdict == "inconclusive" for check in self.checks)
        return "inconclusive" if is_open else "passed"

    @computed_field(  # type: ignore[prop-decorator]
        description="About how many evaluation samples would settle every inconclusive check"
    )
    @property
    def samples_needed(self) -> int | None:
        counts = (check.samples_needed for check in self.checks)
        return max(filter(None, counts), default=None) if self.passed else None


class Regression(Record):
    """The gate's artifact and that of a baseline job, timed together."""

    job: str | None = Field(None, description="The baseline's id, if the service supplied it")
    artifact: str
    percent: Estimate | None = Field(
        None, description="Latency over the baseline's; positive is slower. Samples are rounds"
    )
    before: Timing | None = Field(None, description="The baseline's model")
    after: Timing | None = Field(None, description="This job's; its speed-up is over `before`")
    shapes: dict[str, list[int]] = Field({}, description="Of those timed, where it fared worst")
    identical: bool = Field(False, description="The files are the same, so nothing was timed")
    noisy: bool = False
    problem: str | None = Field(None, description="Why they could not be timed")


class Declined(Record):
    node: str
    reason: str


class Fusion(Record):
    """What one rule did."""

    rule: str = Field(description="A stable id")
    description: str
    fired: list[str] = Field([], description="The node at which it fired, once for each time")
    declined: list[Declined] = []
    left_out: str | None = Field(None, description="Why all of its work was undone")


class Layer(Record):
    """A layer with weights, as it stands in `model.onnx`."""

    name: str
    part: str | None = Field(None, description="Its file, where the model has several")
    op: str = Field(description="With what is fused into it, such as Conv+Add+Relu")
    precision: str = Field(
        description="fp32, fp16, int4, int8, int8-dynamic, int8-per-token, int8-blockwise, "
        "int8-weights, or another type that the upload had"
    )
    reason: str | None = Field(None, description="Why it does not compute in the job's format")
    sqnr_db: float | None = Field(None, description="Of its output, with all upstream error")
    sensitivity_db: float | None = Field(
        None,
        description="The model's SQNR with this layer alone in the job's format, or for a task "
        "with a metric of its own, -10 log10 of the error in that",
    )
    before_ms: float | None = None
    after_ms: float | None = None
    before_bytes: int | None = Field(None, description="Of its weights. Shared ones count once")
    after_bytes: int | None = None


class Totals(Record):
    """The whole model: its layers, and all other constants and ops, such as norms."""

    before_bytes: int = Field(description="Of all constants")
    after_bytes: int
    before_ms: float | None = Field(description="Of all ops, as the layers were timed")
    after_ms: float | None


class NativeLayerCheck(Record):
    """One of our kernels, checked on the model's own weights and real activations."""

    name: str
    op: str = Field(description="With what is fused into it, such as Conv+Add+Relu")
    kernel: str | None = Field(None, description="The native op, and a Conv's algorithm")
    sums_exact: bool | None = Field(description="Null for an op that sums nothing")
    max_error_steps: float | None = Field(description="Against the op's definition")
    kernel_ran: bool = Field(description="Proved by the runtime's profile")
    fused_ms: float | None
    unfused_ms: float | None = Field(description="The same kernel, with its epilogue run apart")
    passed: bool
    problem: str | None = Field(None, description="Why it failed, and so is not shipped")


class NativeLibrary(Record):
    abi_version: int
    architecture: str
    min_glibc: str | None
    instruction_set: str = Field(description="The one that was verified and timed")


class PlatformLibrary(Record):
    """The kernels for another machine."""

    platform: str
    file: str
    needs: str = Field(description="The oldest system that loads it")
    checked: Literal["run", "emulated", "built"] = Field(
        description="`run`: this job verified it. `emulated`: the project tests it in an emulator. "
        "`built`: it has only been compiled"
    )


class RuntimeNeed(Record):
    """What a delivered file needs of ONNX Runtime, beyond what the upload's own ops do."""

    file: str
    oldest: str = Field(description="The release, such as 1.22. None before 1.18 is tested")
    reason: str | None = Field(None, description="What in the file rules out older ones")
    cliff: str | None = Field(None, description="Where it loads, but is known to be much slower")


class NativeVerification(Record):
    library: NativeLibrary
    samples: int
    layers: list[NativeLayerCheck]
    declined: list[Declined] = Field([], description="INT8 layers that are left to the runtime")


class TensorDescription(Record):
    name: str
    type: str
    shape: list[int | str | None] | None


class ModelDescription(Record):
    file_name: str
    size_bytes: int
    opset: int | None
    nodes: int
    fused_nodes: int
    inputs: list[TensorDescription]
    outputs: list[TensorDescription]


class GraphNode(Record):
    """One step of a graph. Weights, and conversions between precisions, are no steps."""

    name: str
    op: str = Field(description="With what is fused into it, such as Conv+Add+Relu")
    role: Literal["input", "op", "layer", "output"] = "op"
    inputs: list[int] = Field([], description="The earlier steps that it reads, by position")
    precision: str | None = Field(None, description="Null for plain float, and for shape work")
    shape: str | None = Field(None, description="Of its result, where the model states it")
    sources: list[int] = Field([], description="The original's steps that it stands for")


class Graph(Record):
    nodes: list[GraphNode] = Field(description="Each comes after those that it reads")
    onnx_nodes: int = Field(description="In the file's main graph")
    omitted: int = Field(0, description="Steps cut from the end of a huge graph")


class Graphs(Record):
    before: Graph
    after: Graph = Field(description="Of model.onnx, or in a comparison of the second model")
    native: Graph | None = None


class Part(Record):
    """One file of a model that has several. The report's own summary judges them together."""

    name: str = Field(description="The artifact that takes the uploaded file's place")
    native_name: str | None = Field(description="The one that uses our kernels, if delivered")
    fused_name: str
    model: ModelDescription
    summary: Summary = Field(
        description="On the held-out samples, with the other parts as they were uploaded"
    )
    candidates: list[Candidate]
    frontier: list[EstimatedPoint] = []
    graphs: Graphs | None = None


class SampleCounts(Record):
    calibration: int = Field(description="They fit the ranges")
    held_out: int = Field(description="They steer the search")
    evaluation: int = Field(description="They feed only the summary and the gate")
    generated: bool = Field(description="No samples were sent, so inputs were made up")


class ShapeTiming(Record):
    """The delivered models at one of the input shapes."""

    name: str = Field("call", description="Of the timed case")
    shapes: dict[str, list[int]]
    timings: dict[str, Timing] = Field(description="By artifact name, and `original`")


class Environment(Record):
    fusewright: str
    onnxruntime: str
    python: str
    platform: str
    cpu: str
    cores: int
    threads: int


class Report(Record):
    schema_version: int = SCHEMA_VERSION
    kind: Literal["optimization", "comparison"] = "optimization"
    created_at: datetime
    duration_s: float
    verdict: str = Field(description="The result in one sentence")
    summary: Summary
    gate: Gate
    notes: list[str] = Field(description="What was done and why")
    warnings: list[str] = Field(description="What looks wrong, and what would help")
    cautions: list[str] = Field(
        [], description="Doubts about the headline's figures. They are among the warnings too"
    )
    task: str
    workload: str = Field("", description="What was recognized, and so how it was run and judged")
    options: dict[str, Any]
    model: ModelDescription
    samples: SampleCounts
    seed: int | None = Field(None, description="That split the samples; a plan brings its own")
    fusions: list[Fusion]
    candidates: list[Candidate]
    frontier: list[EstimatedPoint] = Field([], description="Its points beside the candidates")
    held_back: HeldBack | None = Field(None, description="Where model.onnx gained little")
    shapes: list[ShapeTiming] = Field(description="Empty where the target could not be run")
    sample_shapes: list[dict[str, list[int]]] = Field([], description="Those that would be timed")
    layers: list[Layer]
    totals: Totals | None = None
    native_verification: NativeVerification | None
    cuda_verification: CudaVerification | None = Field(None, description="For `tensorrt`")
    examples: list[Example] = Field([], description="The worst and a typical evaluation sample")
    libraries: list[PlatformLibrary] = Field([], description="For the option `platforms`")
    runtime_needs: list[RuntimeNeed] = Field([], description="Empty for another runtime's target")
    environment: Environment
    compared: ModelDescription | None = Field(None, description="A comparison's second model")
    regression: Regression | None = Field(None, description="Where the gate has a baseline")
    parts: list[Part] = Field([], description="Where the model has several files")
    files: list[str] = Field(
        [], description="The artifacts that are named after the upload: parts and configuration"
    )
    graphs: Graphs | None = None

    @property
    def other_points(self) -> list[int]:
        """Those that `frontier.json` can deliver, and this job did not."""
        owners: list[Part | Report] = [*self.parts] or [self]
        built = (x for each in owners for x in each.candidates if x.has_plan and not x.delivered_as)
        estimated = [x.point for each in owners for x in each.frontier]
        return sorted([*(each.point for each in built if each.point), *estimated])
