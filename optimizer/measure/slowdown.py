"""Two models timed together, for as long as it takes to tell on which side of a limit one is."""

from collections.abc import Callable, Sequence

import numpy as np

from fusewright.optimizer.artifacts import MODEL
from fusewright.optimizer.measure.latency import CONTROL, Timings, time_in_turns
from fusewright.optimizer.report import ORIGINAL, Estimate, Regression
from fusewright.optimizer.runtimes.session import Feed, Runner, shapes_of

_MAX_REPEATS = 3


def time_pair(
    old: Runner,
    new: Runner,
    feeds: Sequence[Feed],
    seconds: float,
    limit_pct: float | None,
    on_round: Callable[[float], None] = lambda share: None,
) -> Timings:
    """While the slowdown's interval holds the limit, they run again, and all rounds count.

    The old model is timed under the original's name, and the new one under that of model.onnx.
    """
    sessions = {ORIGINAL: old, CONTROL: old, MODEL: new}
    timings = time_in_turns(sessions, feeds, seconds, on_round)
    for _ in range(_MAX_REPEATS - 1):
        low, high = slowdown(timings, _worst_feed(timings, limit_pct)).interval
        if limit_pct is None or not low <= limit_pct < high:
            break
        timings = _pooled(timings, time_in_turns(sessions, feeds, seconds))
    return timings


def regression_in(
    timings: Timings, feeds: Sequence[Feed], limit_pct: float | None, artifact: str, job: str | None
) -> Regression:
    """At the worst of the shapes: in a mean, a large one would hide a loss at a small one."""
    worst = _worst_feed(timings, limit_pct)
    return Regression(
        job=job,
        artifact=artifact,
        percent=slowdown(timings, worst),
        before=timings.of(ORIGINAL, ORIGINAL, worst),
        after=timings.of(MODEL, ORIGINAL, worst),
        shapes=shapes_of(feeds[worst]),
        noisy=timings.is_noisy(CONTROL, ORIGINAL),
    )


def slowdown(timings: Timings, feed: int) -> Estimate:
    """In percent of the old model's latency, from the ratio within each round."""
    ratio = timings.of(ORIGINAL, MODEL, feed)
    value, low, high = (100 * (each - 1) for each in (ratio.speedup, *ratio.speedup_ci))
    return Estimate(value=value, interval=(low, high), samples=ratio.rounds)


def _worst_feed(timings: Timings, limit_pct: float | None) -> int:
    """One that surely misses the limit is worse than a noisy one with a higher median."""

    def badness(feed: int) -> tuple[bool, float]:
        percent = slowdown(timings, feed)
        return limit_pct is not None and percent.interval[0] > limit_pct, percent.value

    return max(range(len(timings.calls[MODEL])), key=badness)


def _pooled(first: Timings, second: Timings) -> Timings:
    return Timings(
        {name: np.vstack([rounds, second.rounds[name]]) for name, rounds in first.rounds.items()},
        {
            name: [[*one, *other] for one, other in zip(feeds, second.calls[name], strict=True)]
            for name, feeds in first.calls.items()
        },
        first.weights,
        first.are_phases,
    )
