"""Speed, with the decoders taking turns, and the distance from the float model."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from benchmarks.language.decoders import Decoder

Passages = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Speed:
    """In tokens a second, the median of the rounds."""

    prefill: float
    decode: float


@dataclass(frozen=True)
class Fidelity:
    kl: float
    agreement: float
    """Of the likeliest token, in percent."""


def time_in_turns(
    decoders: Mapping[str, Decoder], text: Passages, prompt: int, steps: int, rounds: int
) -> dict[str, Speed]:
    tokens = list(islice(cycle(chain(*text)), prompt + steps))
    seconds: dict[str, list[tuple[float, float]]] = {name: [] for name in decoders}
    for _ in range(1 + rounds):  # The first warms up.
        for name, decoder in decoders.items():
            decoder.restart()
            started = time.perf_counter()
            decoder.feed(tokens[:prompt])
            prefilled = time.perf_counter()
            for token in tokens[prompt:]:
                decoder.feed([token])
            seconds[name].append((prefilled - started, time.perf_counter() - prefilled))
    counts = np.array([prompt, steps])
    return {name: Speed(*counts / np.median(each[1:], axis=0)) for name, each in seconds.items()}


def log_probabilities(decoder: Decoder, passages: Passages, prompt: int) -> NDArray[np.float32]:
    """After each token, with the decoder reading its own cache.

    Each passage starts with a prompt, so that the kernels for many rows are judged too.
    """

    def rows() -> Iterator[NDArray[np.float32]]:
        for passage in passages:
            decoder.restart()
            yield log_softmax(decoder.feed(passage[:prompt]))
            yield from (log_softmax(decoder.feed([token])) for token in passage[prompt:])

    return np.stack([*rows()])


def fidelity(want: NDArray[np.float32], got: NDArray[np.float32]) -> Fidelity:
    kl = (np.exp(want) * (want - got)).sum(axis=1, dtype=np.float64).mean()
    return Fidelity(float(kl), 100 * float(np.mean(want.argmax(axis=1) == got.argmax(axis=1))))
