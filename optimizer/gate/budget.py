"""The accuracy budget: which limits hold, and whether a candidate keeps to them."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from fusewright.optimizer.findings import Collapsed, NonFinite, OutsideLimit, Shortfall
from fusewright.optimizer.measure.fidelity import Assessment
from fusewright.optimizer.measure.metrics.metric import NOISE_OF, CustomMetric
from fusewright.optimizer.options import Accuracy, Task
from fusewright.optimizer.report import Estimate

_DEFAULTS = {"min_sqnr_db": 18.0, "min_agreement": 95.0, "min_box_f1": 0.9}
_OF_TASK: dict[Task, dict[str, float]] = {
    "classification": {"min_sqnr_db": 10.0, "min_agreement": 95.0, "max_top1_drop": 1.0},
    "embedding": {"min_cosine": 0.99},
    "ranking": {"min_rank_correlation": 0.99},
    # Only a decoder with an encoder has transcripts.
    "text-generation": {"max_kl": 0.02, "max_wer": 5.0},
    "speech-recognition": {"max_wer": 5.0},
    "audio-synthesis": {"max_spectral_db": 1.5},
}
# The search keeps this share of the way to its 95% bound in hand: about one standard error.
_MARGIN = 0.5


@dataclass(frozen=True)
class Limit:
    name: str
    """`min_` or `max_`, and the name of a metric."""
    bound: float
    strict: bool
    """Given by the user. A default fails only on clear evidence, and where it can be measured."""

    @property
    def metric(self) -> str:
        return self.name[len("min_") :]

    def admits(self, value: float) -> bool:
        return value >= self.bound if self.name.startswith("min_") else value <= self.bound

    def is_met(self, estimate: Estimate) -> bool:
        """For the gate."""
        return any(map(self.admits, [estimate.value] if self.strict else estimate.interval))

    def is_safely_met(self, estimate: Estimate) -> bool:
        return self.admits(self.safe_value(estimate))

    def safe_value(self, estimate: Estimate) -> float:
        """For the search, which picks the best of many and so is likely to have been lucky."""
        worse = (min if self.name.startswith("min_") else max)(estimate.interval)
        return estimate.value + _MARGIN * (worse - estimate.value)


def given_limits(accuracy: Accuracy) -> dict[str, Limit]:
    bounds = {name: getattr(accuracy, name) for name in Accuracy.model_fields}
    return {name: Limit(name, bound, True) for name, bound in bounds.items() if bound is not None}


def accuracy_limits(
    task: Task, accuracy: Accuracy, custom: CustomMetric | None
) -> dict[str, Limit]:
    defaults = _OF_TASK.get(task, _DEFAULTS)
    limits = {name: Limit(name, bound, False) for name, bound in defaults.items()}
    if custom and custom.minimum is not None:
        limits[f"min_{custom.name}"] = Limit(f"min_{custom.name}", custom.minimum, True)
    return limits | given_limits(accuracy)


def tolerated_noise(limits: Iterable[Limit]) -> float:
    """As far as the limits tell. One on a count, such as agreement, may allow far less."""
    return min((NOISE_OF[x.metric](x.bound) for x in limits if x.metric in NOISE_OF), default=inf)


def shortfalls(limits: Iterable[Limit], assessment: Assessment) -> list[Shortfall]:
    """How a candidate misses the budget on the held-out samples; empty if it keeps to it."""
    if assessment.fidelity.non_finite_outputs:
        return [NonFinite()]
    missed: list[Shortfall] = [
        OutsideLimit(limit.name, limit.bound, estimate, close=limit.admits(estimate.value))
        for limit in limits
        if (estimate := assessment.steering.get(limit.metric)) and not limit.is_safely_met(estimate)
    ]
    if collapsed := assessment.fidelity.collapsed_channels:
        missed.append(Collapsed(collapsed))
    return missed
