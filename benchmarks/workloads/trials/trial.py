"""What the judge needs of a workload, and the usual form of that: one run for each sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from benchmarks.language.peers import DYNAMIC
from benchmarks.workloads.targets import SPEEDUP, Figures
from benchmarks.zoo.datasets import spread
from benchmarks.zoo.judge import ORIGINAL, take_turns
from benchmarks.zoo.peers import kept_dynamic_int8
from benchmarks.zoo.runners import Candidate


class Sized(Protocol):
    megabytes: float


Model = TypeVar("Model", bound=Sized)
Sample = TypeVar("Sample")
Answer = TypeVar("Answer")


class Trial(ABC, Generic[Model, Sample, Answer]):
    """It is given a workload's folder, and how many of its evaluation samples to take."""

    parts: ClassVar[Sequence[str]] = ("model.onnx",)
    sample_noun: ClassVar[str]

    def __init__(self, folder: Path, limit: int | None) -> None:
        self.upload = folder / "model"
        self.samples = self.read(folder, limit)
        if not self.samples:
            raise ValueError(f"{folder} holds no evaluation samples")

    @abstractmethod
    def read(self, folder: Path, limit: int | None) -> list[Sample]: ...

    @abstractmethod
    def open(self, parts: Sequence[Candidate]) -> Model:
        """On one thread."""

    @abstractmethod
    def peers(self, work: Path, gguf: Path | None) -> Mapping[str, Callable[[], Model]]:
        """Each makes its peer in `work`, and opens it."""

    @abstractmethod
    def answer(self, model: Model, sample: Sample) -> Answer: ...

    @abstractmethod
    def quality(self, want: Sequence[Answer], got: Sequence[Answer]) -> Figures: ...

    @abstractmethod
    def speeds(
        self, models: Mapping[str, Model], want: Sequence[Answer], rounds: int
    ) -> dict[str, Figures]:
        """Called after each model has given its answers, and so is warm."""


class Sessions:
    def __init__(self, parts: Sequence[Candidate]) -> None:
        self.parts: list[Any] = [part.session(threads=1) for part in parts]
        self.megabytes = sum(part.megabytes for part in parts)


class PlainTrial(Trial[Sessions, Sample, Answer]):
    """Its peer is `quantize_dynamic`, and its speed is that of a few samples in a row."""

    timed_samples: ClassVar[int] = 2
    peer_settings: ClassVar[Mapping[str, object]] = {}

    def open(self, parts: Sequence[Candidate]) -> Sessions:
        return Sessions(parts)

    def peers(self, work: Path, gguf: Path | None) -> Mapping[str, Callable[[], Sessions]]:
        def quantized(part: str) -> Candidate:
            return Candidate(kept_dynamic_int8(self.upload / part, work, **self.peer_settings))

        return {DYNAMIC: lambda: Sessions([quantized(part) for part in self.parts])}

    def repeat(self, model: Sessions, sample: Sample, want: Answer) -> object:
        """The work that is timed."""
        return self.answer(model, sample)

    def speeds(
        self, models: Mapping[str, Sessions], want: Sequence[Answer], rounds: int
    ) -> dict[str, Figures]:
        def turn(model: Sessions, cases: Sequence[tuple[Sample, Answer]]) -> None:
            for case in cases:
                self.repeat(model, *case)

        cases = spread(list(zip(self.samples, want, strict=True)), self.timed_samples)
        turns = {name: partial(turn, model) for name, model in models.items()}
        seconds = take_turns(turns, cases, rounds, warming_calls=0, timed_calls=1)
        return {
            name: {
                "ms a sample": 1000 * float(np.median(each)) / len(cases),
                SPEEDUP: float(np.median(seconds[ORIGINAL] / each)),
            }
            for name, each in seconds.items()
        }
