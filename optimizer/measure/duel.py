"""Two models timed together, for as long as it takes to tell on which side of a limit one is."""

from collections.abc import Callable, Sequence

import numpy as np

from optimizer.measure.latency import Laps, race
from optimizer.measure.session import Feed, Runner, shapes_of
from optimizer.report import Estimate, Regression

OLD, CONTROL, NEW = "old", "control", "new"
_MAX_RACES = 3


def duel(
    old: Runner,
    new: Runner,
    feeds: Sequence[Feed],
    seconds: float,
    limit_pct: float | None,
    on_round: Callable[[float], None] = lambda share: None,
) -> Laps:
    """While the slowdown's interval holds the limit, they race again, and all rounds count."""
    sessions = {OLD: old, CONTROL: old, NEW: new}
    laps = race(sessions, feeds, seconds, on_round)
    for _ in range(_MAX_RACES - 1):
        low, high = slowdown(laps, _worst_feed(laps, limit_pct)).interval
        if limit_pct is None or not low <= limit_pct < high:
            break
        laps = _pooled(laps, race(sessions, feeds, seconds))
    return laps


def regression_in(
    laps: Laps, feeds: Sequence[Feed], limit_pct: float | None, artifact: str, job: str | None
) -> Regression:
    """At the worst of the shapes: in a mean, a large one would hide a loss at a small one."""
    worst = _worst_feed(laps, limit_pct)
    return Regression(
        job=job,
        artifact=artifact,
        percent=slowdown(laps, worst),
        before=laps.timing(OLD, OLD, worst),
        after=laps.timing(NEW, OLD, worst),
        shapes=shapes_of(feeds[worst]),
        noisy=laps.is_noisy(CONTROL, OLD),
    )


def slowdown(laps: Laps, feed: int) -> Estimate:
    """In percent of the old model's latency, from the ratio within each round."""
    ratio = laps.timing(OLD, NEW, feed)
    value, low, high = (100 * (each - 1) for each in (ratio.speedup, *ratio.speedup_ci))
    return Estimate(value=value, interval=(low, high), samples=ratio.rounds)


def _worst_feed(laps: Laps, limit_pct: float | None) -> int:
    """One that surely misses the limit is worse than a noisy one with a higher median."""

    def badness(feed: int) -> tuple[bool, float]:
        percent = slowdown(laps, feed)
        return limit_pct is not None and percent.interval[0] > limit_pct, percent.value

    return max(range(len(laps.calls[NEW])), key=badness)


def _pooled(first: Laps, second: Laps) -> Laps:
    return Laps(
        {name: np.vstack([rounds, second.rounds[name]]) for name, rounds in first.rounds.items()},
        {
            name: [[*one, *other] for one, other in zip(feeds, second.calls[name], strict=True)]
            for name, feeds in first.calls.items()
        },
    )
