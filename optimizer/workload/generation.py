"""Greedy generation, under the rules of a model's `generation_config.json`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.workload.decoder import Decoding, Logits, Role, Tokens
from fusewright.optimizer.workload.samples import Text


@dataclass(frozen=True)
class Generation:
    """How an encoder's result becomes text."""

    encoded: str
    """The encoder's output that the decoder attends to."""
    opening: Sequence[Sequence[int]]
    """What may stand in each of the first places. Whisper picks its language in the second."""
    ends: Collection[int]
    never: Sequence[int]
    never_first: Sequence[int]
    longest: int
    spell: Callable[[Tokens], str]

    def context(self, feed: Feed, outputs: Outputs) -> Feed:
        """Of one call of the encoder."""
        states = outputs[self.encoded]
        masks = (mask for name, mask in feed.items() if Role.of(name) is Role.MASK)
        mask = next((each for each in masks if each.shape == states.shape[:2]), None)
        return {
            Role.ENCODED.name: states,
            Role.ENCODER_MASK.name: np.ones(states.shape[:2], np.int64) if mask is None else mask,
        }

    def write(self, decoding: Decoding) -> Text:
        tokens, given = [*self.opening[0]], len(self.opening)
        while len(tokens) <= given or not (tokens[-1] in self.ends or len(tokens) >= self.longest):
            tokens.append(self._choose(len(tokens), decoding.take(tokens[-1:])[-1]))
        return Text(np.array(tokens, np.int64), given)

    def _choose(self, place: int, logits: Logits) -> int:
        if place < len(self.opening):
            return max(self.opening[place], key=lambda token: float(logits[token]))
        barred = [*self.never, *(self.never_first if place == len(self.opening) else ())]
        allowed = logits.copy()
        allowed[[token for token in barred if token < len(logits)]] = -np.inf
        return int(allowed.argmax())
