"""Paired timing. Models take turns in shuffled rounds, so that a slow moment hits all alike."""

import gc
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from fusewright.optimizer.measure.intervals import Doubles, median_interval
from fusewright.optimizer.process.timing_lock import TIMING_LOCK
from fusewright.optimizer.report import Timing
from fusewright.optimizer.runtimes.calls import Call, weights_of
from fusewright.optimizer.runtimes.session import Feed, Runner

CONTROL, UNOPTIMIZED = "control", "unoptimized"
"""The original a second time, and the original without the runtime's optimizations."""
WIN = 1.02
"""A speed-up counts once its interval's lower bound is above this."""
PROMISING = 1.08
"""A speed-up that may be this large is worth more rounds."""

_MIN_ROUNDS, _MAX_ROUNDS = 7, 41
# Timing ends early once every ratio is known this closely, on this many rounds.
_SETTLED, _SETTLED_ROUNDS = 1.02, 13
# A turn of this length outlasts the clock's grain and a stray interrupt.
_TURN_S, _MAX_CALLS_PER_TURN = 0.002, 25
# Beyond the first, one call a turn is enough. Beyond the second, cold caches no longer matter.
_STEADY_CALL_S, _LONG_CALL_S, _VERY_LONG_CALL_S = 0.008, 0.1, 0.3
# After this many rounds, a model that won none, or each by this much, needs no more.
_PLAIN_ROUNDS, _PLAIN_LEAD = 4, 1.05
# So a request with a prompt this many times as long as the timed one is still no slower.
_TIMES_WON_BACK = 8
_COSTLY_ROUND_S = 1.0
_NOISY, _UNSTEADY = 1.05, 1.25
_CLOCK_READINGS = 200


@dataclass(frozen=True)
class Timings:
    """Milliseconds by model name."""

    rounds: dict[str, Doubles]
    """The median call of each turn, shaped (rounds, feeds)."""
    calls: dict[str, list[list[float]]]
    """Every timed call, by feed."""
    weights: Sequence[float] = (1.0,)
    """Of the feeds, in a figure for all of them."""
    are_phases: bool = False
    """Of one request. Otherwise each feed is a request of its own."""

    def totals(self, name: str) -> Doubles:
        """By round."""
        return np.asarray(self.rounds[name] @ self.weights)

    def only(self, feeds: Sequence[int]) -> "Timings":
        return Timings(
            {name: rounds[:, feeds] for name, rounds in self.rounds.items()},
            {name: [calls[at] for at in feeds] for name, calls in self.calls.items()},
            [self.weights[at] for at in feeds],
            self.are_phases,
        )

    def losses(self, name: str, rival: str) -> list[Timing]:
        """The feeds on which it is slower. A phase may be, if the others win far more back."""
        by_feed = [self.of(name, rival, feed) for feed in range(len(self.weights))]
        deltas = np.multiply([each.delta_ms for each in by_feed], self.weights)
        if (
            self.are_phases
            and _TIMES_WON_BACK * deltas.clip(min=0).sum() < -deltas.clip(max=0).sum()
        ):
            return []
        return [each for each in by_feed if each.speedup <= 1 / WIN]

    def of(self, name: str, baseline: str, feed: int | None = None) -> Timing:
        """On one of the feeds, or on all of them by their weights."""
        if feed is not None:
            return replace(self.only([feed]), weights=(1.0,)).of(name, baseline)
        own, base = self.totals(name), self.totals(baseline)
        return Timing(
            p50_ms=float(np.median(own)),
            p95_ms=float(np.dot([np.percentile(x, 95) for x in self.calls[name]], self.weights)),
            p50_ci_ms=median_interval(own),
            delta_ms=float(np.median(own - base)),
            speedup=float(np.median(base / own)),
            speedup_ci=median_interval(base / own),
            rounds=len(own),
        )

    def with_same_times(
        self, name: str, twin: str, feeds: Sequence[int] | None = None
    ) -> "Timings":
        """For two names of one file, between whose times any difference is noise."""
        is_same = [feeds is None or at in feeds for at in range(len(self.weights))]
        rounds = np.where(is_same, self.rounds[twin], self.rounds[name])
        calls = [self.calls[twin if same else name][at] for at, same in enumerate(is_same)]
        return replace(self, rounds=self.rounds | {name: rounds}, calls=self.calls | {name: calls})

    def is_noisy(self, control: str, baseline: str) -> bool:
        """Whether a model, timed against itself, could pass for faster or slower, or drifts."""
        timing = self.of(control, baseline)
        (low, high), (fast_ms, slow_ms) = timing.speedup_ci, timing.p50_ci_ms
        return low < 1 / _NOISY or high > _NOISY or slow_ms > _UNSTEADY * fast_ms


@TIMING_LOCK.timing()
def time_in_turns(
    sessions: Mapping[str, Runner],
    feeds: Sequence[Feed],
    seconds: float,
    on_round: Callable[[float], None] = lambda share: None,
    is_plain: Callable[[Timings], bool] = lambda timings: False,
) -> Timings:
    """Time the sessions for up to about this long: seven rounds, unless the answer `is_plain`.

    A gain over the first session, or the fastest one's lead, gets a few more while it is in doubt.
    """
    names = list(sessions)
    calls_per_turn = {
        (name, index): _calls_per_turn(sessions[name], feed)
        for name in names
        for index, feed in enumerate(feeds)
    }
    turns: dict[str, list[list[list[float]]]] = {name: [[] for _ in feeds] for name in names}
    order, started = np.random.default_rng(0), time.perf_counter()
    gc.collect()
    for finished in range(1, _MAX_ROUNDS + 1):
        for index, feed in enumerate(feeds):
            for name in (names[at] for at in order.permutation(len(names))):
                turns[name][index].append(_turn(sessions[name], feed, *calls_per_turn[name, index]))
        spent = (time.perf_counter() - started) / seconds
        on_round(min(max(spent, finished / _MAX_ROUNDS), finished / _MIN_ROUNDS, 1))
        if finished >= _PLAIN_ROUNDS and is_plain(_timings(turns, feeds)):
            break
        if finished >= _MIN_ROUNDS:
            timings = _timings(turns, feeds)
            if _is_settled(timings) or (spent >= 1 and not _deserves_overtime(timings)):
                break
    return _timings(turns, feeds)


def is_faster(new: Runner, old: Runner, feeds: Sequence[Feed], seconds: float) -> bool:
    def is_plain(timings: Timings) -> bool:
        gains = timings.totals("old") / timings.totals("new")
        return bool(gains.max() < 1 or gains.min() > _PLAIN_LEAD)

    timings = time_in_turns({"new": new, "old": old}, feeds, seconds, is_plain=is_plain)
    return timings.of("new", "old").speedup_ci[0] > 1


def with_a_long_prompt(feeds: Sequence[Feed]) -> Sequence[Feed]:
    """The phases as `Timings.losses` weighs them, for a search to find what will pass there."""
    calls = [feed for feed in feeds if isinstance(feed, Call)]
    if not any(call.repeats > 1 for call in calls):
        return feeds
    return [Call(x, repeats=_TIMES_WON_BACK) if x.repeats == 1 else x for x in calls]


def is_plain_and_costly(timings: Timings) -> bool:
    """Enough for a choice, whose winner is timed again, where each round takes seconds."""
    round_s = sum(np.median(rounds, axis=0).sum() for rounds in timings.rounds.values()) / 1e3
    return bool(round_s > _COSTLY_ROUND_S) and not _deserves_overtime(timings)


def _timings(turns: Mapping[str, list[list[list[float]]]], timed: Sequence[Feed]) -> Timings:
    """From the calls of each name, feed and round."""
    return Timings(
        {name: np.array([np.median(f, axis=1) for f in feeds]).T for name, feeds in turns.items()},
        {name: [np.ravel(feed).tolist() for feed in feeds] for name, feeds in turns.items()},
        weights_of(timed),
        all(isinstance(feed, Call) for feed in timed),
    )


def _is_settled(timings: Timings) -> bool:
    totals = [*map(timings.totals, timings.rounds)]
    intervals = (median_interval(totals[0] / other) for other in totals)
    return len(totals[0]) >= _SETTLED_ROUNDS and all(hi < _SETTLED * lo for lo, hi in intervals)


def _deserves_overtime(timings: Timings) -> bool:
    """Seven rounds' interval runs from the worst to the best, so one bad round hides any gain."""
    first, *others = totals = [*map(timings.totals, timings.rounds)]
    fastest, *behind = sorted(totals, key=np.median)
    ratios = [*(first / other for other in others), *(second / fastest for second in behind[:1])]
    return len(first) < _SETTLED_ROUNDS and any(
        np.median(ratio) > PROMISING and median_interval(ratio)[0] <= WIN for ratio in ratios
    )


def _calls_per_turn(session: Runner, feed: Feed) -> tuple[int, int]:
    """Those that warm up, since the model before has filled the caches, and those that count."""
    seconds = _timed(session, feed) / 1e3
    if seconds < _VERY_LONG_CALL_S:  # The first call allocates.
        seconds = _timed(session, feed) / 1e3
    if seconds > _STEADY_CALL_S:
        return int(seconds < _LONG_CALL_S), 1
    return 1, min(max(math.ceil(_TURN_S / seconds), 3), _MAX_CALLS_PER_TURN)


def _turn(session: Runner, feed: Feed, warm_ups: int, calls: int) -> list[float]:
    return [_timed(session, feed) for _ in range(warm_ups + calls)][warm_ups:]


def _timed(session: Runner, feed: Feed) -> float:
    """On one thread, without the time that other processes had the core."""
    busy_start, start = time.thread_time(), time.perf_counter()
    session.run_bare(feed)
    seconds, busy = time.perf_counter() - start, time.thread_time() - busy_start
    return 1e3 * (
        min(seconds, busy) if session.works_on_caller and _has_fine_cpu_clock() else seconds
    )


@cache
def _has_fine_cpu_clock() -> bool:
    """Some sandboxes count a thread's time in ticks of 10 ms, and so repeat their readings."""
    return len({time.thread_time() for _ in range(_CLOCK_READINGS)}) > _CLOCK_READINGS / 4
