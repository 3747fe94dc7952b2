"""What a search hands to the benchmark and the report."""

from dataclasses import dataclass, field

from fusewright.optimizer.findings import Finding
from fusewright.optimizer.quantization.quantizer import Quantizer
from fusewright.optimizer.report import NativeVerification
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.cost_model import CostModel
from fusewright.optimizer.search.safer_plans import SaferPlans
from fusewright.optimizer.search.sensitivity import Probe


@dataclass
class SearchResult:
    portable: list[Candidate] = field(default_factory=list)
    """In each list, the one that the search prefers comes first."""
    native: list[Candidate] = field(default_factory=list)
    float_reasons: dict[str, str] = field(default_factory=dict)
    cost_model: CostModel | None = None
    findings: list[Finding] = field(default_factory=list)
    noise: dict[Probe, float] = field(default_factory=dict)
    """Of single layers, from a search that needs no cost model."""
    safer_plans: SaferPlans | None = None
    safer_native_plans: SaferPlans | None = None
    quantizer: Quantizer | None = None
    verification: NativeVerification | None = None
