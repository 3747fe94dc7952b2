"""Stores in 8 bits the weights of layers that compute in float, as far as the budget allows."""

from bisect import bisect_right
from itertools import accumulate

from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.quantization.plan import FLOAT
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.cost_model import CostModel
from fusewright.optimizer.search.forms import Variant

# Of the model's size. A smaller saving is not worth any error.
_WORTHWHILE = 0.03
_MOST_TRIES = 3
# 40 dB, which is usual for weights in 8 bits.
_UNMEASURED = 1e-4


def with_stored_weights(
    candidate: Candidate, storage: Variant, cost_model: CostModel, builder: Builder
) -> Candidate:
    """After a miss it tries those with the least noise for their size, and a quarter of it all."""
    plan, layers = candidate.plan, builder.quantizer.layers
    if plan is None or candidate.shortfalls:
        return candidate
    nbytes = sum(layers[n].size * (4 if form == FLOAT else 1) for n, form in plan.layers.items())
    in_float = (name for name in storage if plan.layers[name] == FLOAT)
    noise = {name: cost_model.sensitivity(name, FLOAT) or _UNMEASURED for name in in_float}
    names = sorted(noise, key=lambda name: noise[name] / layers[name].size)
    for _ in range(_MOST_TRIES):
        saving = 3 * sum(layers[name].size for name in names)
        if saving < _WORTHWHILE * nbytes or not builder.job.clock.may_overrun(Phase.SEARCH):
            break
        stored = plan.with_layers({name: storage[name] for name in names})
        smaller = builder.attempt(stored, candidate.is_native)
        if not smaller.shortfalls:
            return smaller
        sums = [*accumulate(noise[name] for name in names)]
        names = names[: max(bisect_right(sums, sums[-1] / 4), min(len(names) - 1, 1))]
    return candidate
