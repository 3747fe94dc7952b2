"""What a search hands to the contest and the report."""

from dataclasses import dataclass, field

from optimizer.quantization.quantizer import Quantizer
from optimizer.report import NativeVerification
from optimizer.search.contender import Contender
from optimizer.search.ladder import Ladder
from optimizer.search.sensitivity import Probe
from optimizer.search.survey import Survey


@dataclass
class Findings:
    portable: list[Contender] = field(default_factory=list)
    """In each list, the one that the search prefers comes first."""
    native: list[Contender] = field(default_factory=list)
    float_reasons: dict[str, str] = field(default_factory=dict)
    survey: Survey | None = None
    notes: list[str] = field(default_factory=list)
    """On how accuracy was won back, which matters only if a lossy model is delivered."""
    noise: dict[Probe, float] = field(default_factory=dict)
    """Of single layers, from a search that needs no survey."""
    ladder: Ladder | None = None
    native_ladder: Ladder | None = None


@dataclass
class Lossy:
    findings: Findings = field(default_factory=Findings)
    quantizer: Quantizer | None = None
    verification: NativeVerification | None = None
