"""The original, its peers and a job's models on one workload, all measured in one process."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.workloads.targets import MEGABYTES, NATIVE, PORTABLE, Figures
from benchmarks.workloads.trials.trial import Trial
from benchmarks.zoo.judge import ORIGINAL
from benchmarks.zoo.runners import Candidate, native_candidate


@dataclass(frozen=True)
class Judgement:
    samples: str
    figures: dict[str, Figures]
    failures: dict[str, str]


def judge(
    trial: Trial[Any, Any, Any], result: Path, peers: Path | None, gguf: Path | None, rounds: int
) -> Judgement:
    """`peers` is the folder that keeps them. With None, they are left out."""
    failures: dict[str, str] = {}

    @contextmanager
    def failure_noted(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if name == ORIGINAL or isinstance(error, ImportError):
                raise  # The set-up is at fault.
            failures[name] = f"{type(error).__name__}: {error}"

    def answers(model: Any) -> list[Any]:
        return [trial.answer(model, sample) for sample in trial.samples]

    models, quality = {}, {}
    for name, opener in _openers(trial, result, peers, gguf).items():
        with failure_noted(name):
            models[name] = opener()
    # Nothing is timed yet, so the models run side by side.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        given = {name: pool.submit(answers, model) for name, model in models.items()}
    want = given[ORIGINAL].result()
    for name, got in given.items():
        with failure_noted(name):
            quality[name] = trial.quality(want, got.result())
    speeds = trial.speeds({name: models[name] for name in quality}, want, rounds)
    figures = {n: {**quality[n], **speeds[n], MEGABYTES: models[n].megabytes} for n in quality}
    return Judgement(f"{len(want)} {trial.sample_noun}", figures, failures)


def _openers(
    trial: Trial[Any, Any, Any], result: Path, peers: Path | None, gguf: Path | None
) -> dict[str, Callable[[], Any]]:
    portable = [Candidate(result / part) for part in trial.parts]
    # A part that has no native form runs in its portable one.
    native = [x if (x := native_candidate(part.path)).path.exists() else part for part in portable]
    return {
        ORIGINAL: partial(trial.open, [Candidate(trial.upload / part) for part in trial.parts]),
        **(trial.peers(peers, gguf) if peers else {}),
        PORTABLE: partial(trial.open, portable),
        **({NATIVE: partial(trial.open, native)} if native != portable else {}),
    }
