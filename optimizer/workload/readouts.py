"""What users keep of a model's outputs, which is what its task's metric then judges.

A readout adds *readings* to a call's results. Only metrics look at those.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from fusewright.optimizer.graph.last_position import with_every_position
from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.decoder import Decoder, Decoding, Logits, Role
from fusewright.optimizer.workload.generation import Generation
from fusewright.optimizer.workload.samples import Sample, Text, text_of

READING = "fusewright: "
LOG_PROBABILITIES, TOKENS = f"{READING}log-probabilities", f"{READING}tokens"
TRANSCRIPT, TRUE_TRANSCRIPT = f"{READING}transcript", f"{READING}true transcript"
POOLED, SOUND_RATE = f"{READING}pooled", f"{READING}sample rate"
USUAL_RATE = 22_050

Pooling = Literal["first", "mean", "max", "last"]

# SQNR takes many passes over an array, and is only reported here.
_ROWS_FOR_SQNR = 4
# For a token that a model rules out, since 0 * infinity is no number.
_LEAST_LOGIT = -1e4


class Readout:
    """The outputs as they are."""

    hides_results = False
    """Whether `shown` makes a copy."""

    def needs(self, outputs: Sequence[str]) -> Sequence[str]:
        return outputs

    def shown(self, model: ir.Model) -> ir.Model:
        """The model, or a copy that computes the same and returns more of it."""
        return model

    def needs_showing(self, feed: Feed) -> bool:
        """Whether that copy gives more on this feed."""
        return False

    def __call__(self, sample: Sample, outputs: Outputs) -> Outputs:
        return outputs


AS_THEY_ARE = Readout()


@dataclass(frozen=True)
class Pooled(Readout):
    """A vector for each sample, in each of these ways."""

    ways: Sequence[Pooling]
    outputs: Sequence[str]

    def __call__(self, sample: Sample, outputs: Outputs) -> Outputs:
        masks = [mask != 0 for name, mask in sample.load().items() if re.search("(?i)mask", name)]
        vectors = {}
        for name in self.outputs:
            array = np.asarray(outputs[name], np.float64)
            if array.ndim != 3:  # A vector already, or a feature map.
                vectors[f"{POOLED} {name}"] = array.mean(axis=tuple(range(2, array.ndim)))
                continue
            every = np.ones(array.shape[:2], bool)
            mask = next((each for each in masks if each.shape == every.shape), every)
            rows = [row[real] if real.any() else row for row, real in zip(array, mask, strict=True)]
            for way in self.ways:
                vectors[f"{POOLED} {name}, {way}"] = np.stack([*map(_POOLS[way], rows)])
        return outputs | vectors


_POOLS: dict[Pooling, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "first": lambda tokens: tokens[0],
    "mean": lambda tokens: tokens.mean(axis=0),
    "max": lambda tokens: tokens.max(axis=0),
    "last": lambda tokens: tokens[-1],
}


@dataclass(frozen=True)
class Sound(Readout):
    rate: int

    def __call__(self, sample: Sample, outputs: Outputs) -> Outputs:
        return outputs | {SOUND_RATE: np.array(self.rate)}


@dataclass(frozen=True)
class NextTokens(Readout):
    """A decoder's predictions. Its cache counts only through them."""

    logits: str
    hides_results: bool = False

    def needs(self, outputs: Sequence[str]) -> Sequence[str]:
        return [self.logits]

    def shown(self, model: ir.Model) -> ir.Model:
        return with_every_position(model) if self.hides_results else model

    def needs_showing(self, feed: Feed) -> bool:
        return any(Role.of(name) is Role.TOKENS and x.shape[-1] > 1 for name, x in feed.items())

    def __call__(self, sample: Sample, outputs: Outputs) -> Outputs:
        return predictions(self.logits, outputs[self.logits], text_of(sample))


@dataclass(frozen=True)
class ThroughDecoder(Readout):
    """What the original decoder predicts from an encoder's result, along the original's text."""

    generation: Generation
    decoder: Decoder
    run: Run

    def needs(self, outputs: Sequence[str]) -> Sequence[str]:
        return [self.generation.encoded]

    def __call__(self, sample: Sample, outputs: Outputs) -> Outputs:
        context, text = self.generation.context(sample.load(), outputs), text_of(sample)
        logits = Decoding(self.decoder, self.run, self.run, context).take(text.tokens[:-1])
        return predictions(str(self.decoder.logits), logits, text)


@dataclass(frozen=True)
class Letters(Readout):
    """Speech recognition by CTC: each frame's likeliest letter, less repeats and blanks."""

    logits: str
    spell: Callable[[Sequence[int]], str]

    def __call__(self, sample: Sample, outputs: Outputs) -> Outputs:
        logits = outputs[self.logits]
        rows = ([int(x) for x, _ in groupby(row)] for row in logits.argmax(axis=-1))
        heard = transcribed(" ".join(map(self.spell, rows)), sample)
        return outputs | heard | {LOG_PROBABILITIES: log_probabilities(logits)}


def predictions(name: str, logits: Logits, text: Text) -> Outputs:
    """The last row of `logits` predicts the text's last token."""
    rows = logits.reshape(-1, logits.shape[-1])[text.given - len(text.tokens) :]
    judged = {LOG_PROBABILITIES: log_probabilities(rows), TOKENS: text.tokens}
    return {name: rows[-_ROWS_FOR_SQNR:].copy(), **judged}


def transcribed(transcript: str, sample: Sample) -> Outputs:
    true = {} if sample.transcript is None else {TRUE_TRANSCRIPT: np.array(sample.transcript)}
    return {TRANSCRIPT: np.array(transcript), **true}


@np.errstate(all="ignore")
def log_probabilities(logits: Logits) -> NDArray[np.float32]:
    """A row for each prediction. SciPy's takes three times as long on millions of logits."""
    rows = logits.reshape(-1, logits.shape[-1]).astype(np.float32, copy=False)
    rows = rows - rows.max(axis=1, keepdims=True)
    np.maximum(rows, _LEAST_LOGIT, out=rows)
    rows -= np.log(np.exp(rows).sum(axis=1, keepdims=True))
    return np.asarray(rows)
