"""Safer plans, for a winner that then misses the budget on the evaluation samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from fusewright.optimizer.quantization.plan import Plan
from fusewright.optimizer.search.algorithms import with_int16_layers
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.frontier import Costs, frontier
from fusewright.optimizer.search.preference import counts_as_int8
from fusewright.optimizer.search.verified import with_verified_kernels

_MOST_STEPS = 3


@dataclass(frozen=True)
class SaferPlans:
    costs: Costs
    builder: Builder
    native: bool
    may_round: Sequence[str] = ()
    """Layers that may multiply in int16 once they leave INT8. `costs` has them in float."""

    def below(self, winner: Candidate, share: float = 0.5) -> Iterator[Candidate]:
        """Each is built when it is asked for, and keeps to the budget on the held-out samples."""
        self.builder.quantizer.restore()
        noise = winner.noise
        for plan in islice(
            self._safer_plans(winner.plan, share) if winner.plan else (), _MOST_STEPS
        ):
            rival: Candidate | None = self.builder.attempt(plan, self.native)
            if rival and rival.is_native and not rival.shortfalls:
                rival, _ = with_verified_kernels(rival, plan, self.builder)
            if (
                rival
                and rival.is_native == self.native
                and not rival.shortfalls
                and rival.noise < noise
            ):
                noise = rival.noise
                yield rival

    def _safer_plans(self, plan: Plan, share: float) -> Iterator[Plan]:
        """First without what spare accuracy bought. Then each with this share of the noise."""
        spared = {"narrow_weights": False, "six_bit_blocks": False, "byte_winograd": []}
        if any(getattr(plan, name) for name in spared):
            yield (plan := plan.model_copy(update=spared))
        inexact = () if self.builder.job.clock.must_finish else {*plan.quantized, *plan.int16}
        names = [name for name in self.may_round if name in inexact]
        plan, costs = with_int16_layers(plan, names, self.costs, self.builder)
        options = costs.options
        noise = sum(o.noise for n in options for o in options[n] if o.form == plan.layers[n])
        for point in frontier(costs):
            is_worth_having = self.native or counts_as_int8(point, costs, self.builder)
            if point.noise <= share * noise and is_worth_having:
                noise = point.noise
                yield (plan := plan.with_layers(point.layers))
        if plan.int16:
            yield plan.model_copy(update={"int16": []})
