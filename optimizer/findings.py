"""What the stages find out along the way, as data. `reporting/wording.py` puts it into words.

A `reason` is another program's message, or that of an error which a stage survived.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import dataclass_transform

from fusewright.optimizer.report import Estimate, GateCheck


@dataclass_transform(frozen_default=True)
class _Record:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class OutsideLimit(_Record):
    """On the held-out samples. A figure that meets its limit by too little is `close`."""

    name: str
    bound: float
    estimate: Estimate
    close: bool = False


class NonFinite(_Record): ...


class Collapsed(_Record):
    channels: int


class FailedChecks(_Record):
    """On the evaluation samples."""

    checks: Sequence[GateCheck]
    samples: int


class Refused(_Record):
    runtime: str
    reason: str


class WorseThanOriginal(_Record):
    runtime: str
    limits: Sequence[str]


class NoFaster(_Record):
    rival: str


class Slower(_Record): ...


Shortfall = OutsideLimit | NonFinite | Collapsed
Fault = Shortfall | FailedChecks | Refused | WorseThanOriginal | NoFaster | Slower
"""What is wrong with one candidate."""


class NothingToConvert(_Record): ...


class TooLittleInInt8(_Record): ...


class TooFewSamples(_Record):
    candidate: str
    fault: FailedChecks


class SteppedDown(_Record):
    candidate: str
    fault: FailedChecks
    successor: str


class Recovered(_Record):
    gains_db: Mapping[str, float]


class RecoveryDropped(_Record):
    methods: Sequence[str]


class OpsetRaised(_Record):
    opset: int


class OnlyStoredInHalf(_Record):
    layer: str


LossyNote = Recovered | RecoveryDropped | OpsetRaised | OnlyStoredInHalf
"""It matters only if a lossy model is delivered."""
Note = NothingToConvert | TooLittleInInt8 | TooFewSamples | SteppedDown | LossyNote


class IdleExclusion(_Record):
    pattern: str


class OpsetTooOld(_Record):
    needed: int
    reason: str = ""


class RuleBroken(_Record):
    reason: str


class FormatRefused(_Record):
    reason: str


class KernelsUnavailable(_Record):
    reason: str


class KernelsRefused(_Record):
    reason: str


class MayOverflow(_Record):
    room: float
    """How many times as long as the samples an input may be."""
    longest_axis: tuple[str, int, int] | None
    """An input, its dynamic axis, and the samples' size there."""


class Dropped(_Record):
    candidate: str
    fault: Fault


Problem = (
    IdleExclusion
    | OpsetTooOld
    | RuleBroken
    | FormatRefused
    | KernelsUnavailable
    | KernelsRefused
    | MayOverflow
    | Dropped
)
"""The report warns of it."""


class SaferPlanTried(_Record):
    candidate: str
    fault: Fault | None


class Withdrawn(_Record):
    """A winner that failed when its delivered file was judged and timed afresh."""

    candidate: str
    fault: Fault
    successor: str | None
    """None for the native model, which is simply left out."""


Finding = Note | Problem | SaferPlanTried | Withdrawn
