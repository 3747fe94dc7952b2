"""Safer plans, for a winner that then misses the budget on the evaluation samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from optimizer.quantization.plan import Plan
from optimizer.search.contender import Contender
from optimizer.search.frontier import Costs, frontier
from optimizer.search.preference import counts_as_int8
from optimizer.search.verified import with_verified_kernels
from optimizer.search.workbench import Workbench

_MOST_STEPS = 3


@dataclass(frozen=True)
class Ladder:
    costs: Costs
    bench: Workbench
    native: bool

    def below(self, winner: Contender) -> Iterator[Contender]:
        """Each is built when it is asked for, and keeps to the budget on the held-out samples."""
        self.bench.quantizer.restore()
        noise = winner.noise
        for plan in islice(self._safer_plans(winner.plan) if winner.plan else (), _MOST_STEPS):
            rival: Contender | None = self.bench.attempt(plan, self.native)
            if rival and rival.is_native and not rival.shortfalls:
                rival, _ = with_verified_kernels(rival, plan, self.bench)
            if (
                rival
                and rival.is_native == self.native
                and not rival.shortfalls
                and rival.noise < noise
            ):
                noise = rival.noise
                yield rival

    def _safer_plans(self, plan: Plan) -> Iterator[Plan]:
        """First with full weights again. Then the fastest with half the noise, again and again."""
        if plan.narrow_weights:
            yield (plan := plan.model_copy(update={"narrow_weights": False}))
        options = self.costs.options
        noise = sum(o.noise for n in options for o in options[n] if o.form == plan.layers[n])
        for point in frontier(self.costs):
            is_worth_having = self.native or counts_as_int8(point, self.costs, self.bench)
            if point.noise <= noise / 2 and is_worth_having:
                noise = point.noise
                yield plan.with_layers(point.layers)
