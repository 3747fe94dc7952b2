"""Stores in 8 bits the weights of layers that compute in float, as far as the budget allows."""

from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.quantization.plan import FLOAT
from fusewright.optimizer.search.builder import Builder
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.search.cost_model import CostModel
from fusewright.optimizer.search.forms import Variant

# Of the model's size. A smaller saving is not worth any error.
_WORTHWHILE = 0.03
_MOST_TRIES = 3


def with_stored_weights(
    candidate: Candidate, storage: Variant, cost_model: CostModel, builder: Builder
) -> Candidate:
    """Each try that misses the budget leaves out the half with the most noise for its size."""
    plan, layers = candidate.plan, builder.quantizer.layers
    if plan is None or candidate.shortfalls:
        return candidate
    nbytes = sum(layers[n].size * (4 if form == FLOAT else 1) for n, form in plan.layers.items())
    names = sorted(
        (name for name in storage if plan.layers[name] == FLOAT),
        key=lambda name: (cost_model.sensitivity(name, FLOAT) or 0) / layers[name].size,
    )
    for _ in range(_MOST_TRIES):
        saving = 3 * sum(layers[name].size for name in names)
        if saving < _WORTHWHILE * nbytes or not builder.job.clock.allows(Phase.SEARCH):
            break
        smaller = builder.attempt(plan.with_layers({name: storage[name] for name in names}))
        if not smaller.shortfalls:
            return smaller
        names = names[: len(names) // 2]
    return candidate
