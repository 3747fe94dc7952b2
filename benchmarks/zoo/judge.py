"""Speed and fidelity of candidates against the original, all measured in one process.

The baseline is the original in ONNX Runtime with its default optimizations. None of the
product's measuring code is used, so a fault there cannot flatter the product here.
"""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel

from benchmarks.zoo.folder import Array, Arrays, read_samples
from benchmarks.zoo.runners import Candidate, Runner

ORIGINAL = "original"
MAX_SQNR_DB = 150
TIMED_CALLS = 3
Feed = TypeVar("Feed")


class Score(BaseModel):
    ms: float
    speedup: float
    sqnr_db: float
    agreement: float | None = None
    """Percent of samples with the original's top class. Like `top1`, only for classifiers."""
    top1: float | None = None


class Judgement(BaseModel):
    samples: int
    scores: dict[str, Score]
    failures: dict[str, str]


def judge(
    original: Path,
    candidates: Mapping[str, Candidate],
    evaluation: Path,
    samples: int | None,
    rounds: int,
    threads: int = 1,
) -> Judgement:
    feeds, labels = read_samples(evaluation, samples)
    runners = {ORIGINAL: Candidate(original).load(feeds[0], threads)}
    expected = _outputs(runners[ORIGINAL], feeds)
    fidelities = {ORIGINAL: fidelity(expected, expected, labels)}
    failures = {}
    for name, candidate in candidates.items():
        try:
            runner = candidate.load(feeds[0], threads)
            fidelities[name] = fidelity(_outputs(runner, feeds), expected, labels)
            runners[name] = runner
        except ImportError:
            raise  # The set-up is at fault, not the candidate.
        except Exception as error:
            failures[name] = f"{type(error).__name__}: {error}"
    times = take_turns(runners, feeds[0], rounds)
    scores = {
        name: Score(
            ms=1000 * float(np.median(seconds)),
            speedup=float(np.median(times[ORIGINAL] / seconds)),
            **fidelities[name],
        )
        for name, seconds in times.items()
    }
    return Judgement(samples=len(feeds), scores=scores, failures=failures)


def _outputs(runner: Runner, feeds: list[Arrays]) -> list[Array]:
    by_sample = [runner(feed) for feed in feeds]
    return [np.concatenate(output) for output in zip(*by_sample, strict=True)]


def fidelity(actual: list[Array], expected: list[Array], labels: Array | None) -> dict[str, float]:
    """Raises ValueError for outputs that cannot be scored."""
    if [output.shape for output in actual] != [output.shape for output in expected]:
        raise ValueError("the outputs' shapes differ from the original's")
    if not all(np.isfinite(output).all() for output in actual):
        raise ValueError("an output holds NaN or infinity")
    figures = {"sqnr_db": min(map(sqnr_db, actual, expected))}
    if labels is not None:
        classes = actual[0].argmax(-1)
        figures["agreement"] = 100 * float(np.mean(classes == expected[0].argmax(-1)))
        figures["top1"] = 100 * float(np.mean(classes == labels))
    return figures


def sqnr_db(actual: Array, expected: Array) -> float:
    """The signal is what varies between samples, so a constant answer scores 0 dB at best."""
    signal = expected.var(axis=0, dtype=np.float64).mean()
    noise = np.square(np.subtract(actual, expected, dtype=np.float64)).mean()
    if noise == 0:
        return MAX_SQNR_DB
    with np.errstate(divide="ignore"):
        return float(np.clip(10 * np.log10(signal / noise), -MAX_SQNR_DB, MAX_SQNR_DB))


def take_turns(
    runners: Mapping[str, Callable[[Feed], object]],
    feed: Feed,
    rounds: int,
    clock: Callable[[], float] = time.perf_counter,
    *,
    warming_calls: int = 1,
    timed_calls: int = TIMED_CALLS,
) -> dict[str, Array]:
    """Each runner's seconds in each round. Shuffled turns spread the machine's drift evenly."""
    seconds = {name: np.empty(rounds) for name in runners}
    generator = np.random.default_rng(0)
    for index in range(rounds):
        for name in generator.permutation(list(runners)):
            for _ in range(warming_calls):
                runners[name](feed)
            ticks = [clock()]
            for _ in range(timed_calls):
                runners[name](feed)
                ticks.append(clock())
            seconds[name][index] = np.median(np.diff(ticks))
    return seconds
