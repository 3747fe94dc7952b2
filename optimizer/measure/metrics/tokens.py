"""How far a model's predictions of tokens lie from the original's."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.metrics.metric import Metric, Tally
from fusewright.optimizer.measure.reference import Reference
from fusewright.optimizer.report import OF_ORIGINAL
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.workload.readouts import LOG_PROBABILITIES, TOKENS, log_probabilities

Rows = NDArray[np.float32]

# For a prediction that is no number. JSON has no infinity, and its exponential must fit too.
_RUINED_NATS = 100.0


def kl_divergence(reference: Reference) -> Metric | None:
    """Of a readout's predictions, or else of the first float output, read as logits."""
    outputs = (
        n for n, x in reference.outputs.items() if x.is_float and x.shape and x.shape[-1] != 1
    )
    name = LOG_PROBABILITIES if LOG_PROBABILITIES in reference.readings else next(outputs, None)
    if name is None:
        return None

    def tally(want: Arrays, got: Arrays) -> Tally:
        wanted, given = _aligned(want, got, name)
        nats = np.einsum("tv,tv->t", np.exp(wanted), wanted - given)
        return _total(np.maximum(nats, 0)), len(nats)

    return Metric("kl", tally)


def on_next_tokens(reference: Reference) -> list[Metric]:
    """What is reported beside KL, where a model was led along a text."""
    if TOKENS not in reference.readings:
        return []

    def same_token(want: Arrays, got: Arrays) -> Tally:
        wanted, given = _aligned(want, got, LOG_PROBABILITIES)
        return float(np.sum(wanted.argmax(axis=1) == given.argmax(axis=1))), len(wanted)

    def surprise_of(side: int) -> Callable[[Arrays, Arrays], Tally]:
        def tally(want: Arrays, got: Arrays) -> Tally:
            rows = _aligned(want, got, LOG_PROBABILITIES)[side]
            return _total(-rows[np.arange(len(rows)), want[TOKENS][-len(rows) :]]), len(rows)

        return tally

    return [
        Metric("agreement", same_token, unit=100, counts=True),
        Metric("perplexity", surprise_of(1), is_logarithm=True),
        Metric(f"perplexity{OF_ORIGINAL}", surprise_of(0), is_logarithm=True),
    ]


def _aligned(want: Arrays, got: Arrays, name: str) -> tuple[Rows, Rows]:
    """One of two exports may give logits only for the end of a prompt."""
    wanted, given = want[name], got[name]
    if name != LOG_PROBABILITIES:
        wanted, given = log_probabilities(wanted), log_probabilities(given)
    if wanted.shape[1] != given.shape[1] or not len(given):
        return wanted, np.full_like(wanted, np.nan)
    return wanted[-len(given) :], given[-len(wanted) :]


def _total(nats: Rows) -> float:
    return float(np.fmin(nats, _RUINED_NATS).sum(dtype=np.float64))
