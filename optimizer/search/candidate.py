"""A model that was built, saved and judged on the held-out samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from fusewright.optimizer.findings import Shortfall
from fusewright.optimizer.measure.fidelity import Assessment
from fusewright.optimizer.native.catalogue import computes_in_int8
from fusewright.optimizer.quantization.plan import Plan
from fusewright.optimizer.report import ORIGINAL, Fusion, NativeVerification, Outcome

FUSED = "fused"


@dataclass(frozen=True)
class Candidate:
    name: str
    path: Path
    assessment: Assessment
    shortfalls: list[Shortfall]
    """How it misses the budget. The original and its lossless fusion never do."""
    plan: Plan | None = None
    model: ir.Model | None = None
    """What `path` holds, unless that is lossless."""
    ops_library: Path | None = None
    unfused: ir.Model | None = None
    """Where a native kernel swallowed a tensor that is judged: the same model, but showing it."""
    verification: NativeVerification | None = None
    size_bytes: int = 0
    """As it would be delivered. Known from the benchmark on."""
    tuning: Sequence[Fusion] = ()
    """The tuning rules that the job's candidates get."""

    @property
    def inside(self) -> ir.Model | None:
        return self.unfused or self.model

    @property
    def is_native(self) -> bool:
        return self.ops_library is not None

    @property
    def outcome(self) -> Outcome:
        if self.model is None:
            return "unchanged" if self.name == ORIGINAL else "fused"
        return "fused" if self.is_native and not computes_in_int8(self.model) else "quantized"

    @property
    def noise(self) -> float:
        return self.assessment.noise
