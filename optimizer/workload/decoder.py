"""How a decoder is fed: its tokens, their positions and mask, and what it kept of earlier ones."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.model import InputSpec
from fusewright.optimizer.workload.samples import Text
from fusewright.optimizer.workload.states import first_state

Logits = NDArray[np.floating[Any]]
Tokens = Sequence[int] | NDArray[np.int64]

_OF_THE_ENCODER = re.compile(r"encoder|cross")
_STEPS_ON_THE_CACHE, _STEPS_APART = 4, 16


class Role(Enum):
    """What an input is fed. The value matches its name, and the first match counts."""

    ENCODED = r"encoder_(hidden_states|outputs?)"
    ENCODER_MASK = r"encoder_attention_mask"
    BRANCH = r"use_cache_branch"
    SLOTS = r"cache_position"
    ROWS = r"(num_)?logits_to_keep"
    PAST_LENGTH = r"past_seq(uence)?_len(gth)?"
    LENGTH = r"total_seq(uence)?_len(gth)?"
    MASK = r"(decoder_)?(attention|attn|input)_mask|mask"
    POSITIONS = r"position(s|_ids)"
    TYPES = r"token_type_ids"
    TOKENS = r"(decoder_)?(input_ids|ids|idx|tokens|token_ids)"

    @classmethod
    def of(cls, name: str) -> "Role | None":
        return next((role for role in cls if re.fullmatch(role.value, name, re.I)), None)


@dataclass(frozen=True)
class Decoder:
    """An export may have one model for the prompt, and another for the steps after it."""

    prompt_inputs: Sequence[InputSpec]
    step_inputs: Sequence[InputSpec]
    logits: str | None
    """None for a model that predicts no token, such as an embedding model with a cache."""
    cache: Mapping[str, str]
    """By output, the input that it feeds. Without any, each call takes all tokens so far."""
    head_size: int | None = None
    """For a cache that does not declare it."""

    @property
    def steps_apart(self) -> bool:
        """Whether steps run other layers than a prompt does: in another file, or another branch."""
        has_branches = any(Role.of(spec.name) is Role.BRANCH for spec in self.step_inputs)
        return bool(self.cache) and (has_branches or self.prompt_inputs != self.step_inputs)

    @property
    def judged_steps(self) -> int:
        """Of each text. Where a prompt runs the same layers, a few check the cache."""
        return _STEPS_APART if self.steps_apart else _STEPS_ON_THE_CACHE

    def feed(self, tokens: NDArray[np.int64], seen: int, memory: Feed) -> Feed:
        """`tokens` has a row for each sequence, and follows `seen` others.

        `memory` has the cache by input, and what an encoder gave by the name of its role.
        """
        batch, count = tokens.shape
        slots = np.arange(seen, seen + count)
        by_role: dict[Role | None, Any] = {
            Role.BRANCH: seen > 0,
            Role.SLOTS: slots,
            Role.ROWS: count,
            Role.PAST_LENGTH: seen,
            Role.LENGTH: seen + count,
            Role.MASK: np.ones((batch, seen + count)),
            Role.POSITIONS: np.tile(slots, (batch, 1)),
            Role.TYPES: np.zeros_like(tokens),
            Role.TOKENS: tokens,
            **{role: memory[role.name] for role in Role if role.name in memory},
        }

        def value_of(spec: InputSpec) -> NDArray[Any]:
            if spec.name in memory:
                return memory[spec.name]
            if (role := Role.of(spec.name)) in by_role:
                return np.array(by_role[role], spec.dtype, copy=None, ndmin=len(spec.shape or ()))
            return first_state(spec, batch, self.head_size)

        return {x.name: value_of(x) for x in (self.step_inputs if seen else self.prompt_inputs)}

    def prompt_of(self, text: Text) -> Feed:
        """All of it in one call."""
        return self.feed(text.tokens[None, :-1], 0, text.context())


@dataclass
class Decoding:
    """One batch of sequences on its way through a decoder, which is fed its own cache."""

    decoder: Decoder
    prompt: Run
    step: Run
    memory: Feed
    batch: int = 1
    _tokens: list[int] = field(default_factory=list)

    def feed_for(self, tokens: Tokens) -> Feed:
        """The call that would take these next."""
        seen = len(self._tokens) if self.decoder.cache else 0
        fed = np.array([*self._tokens[seen:], *tokens], np.int64)
        return self.decoder.feed(np.tile(fed, (self.batch, 1)), seen, self.memory)

    def take(self, tokens: Tokens) -> Logits:
        """A row for each token, or only for the last if the model gives no more."""
        cache, is_first = self.decoder.cache, not self._tokens
        outputs = (self.prompt if is_first else self.step)(self.feed_for(tokens), 0)
        # What a decoder keeps of an encoder never changes, and later steps give a dummy for it.
        given = (n for n in cache if n in outputs and (is_first or not _OF_THE_ENCODER.search(n)))
        self.memory = {**self.memory, **{cache[name]: outputs[name] for name in given}}
        self._tokens += map(int, tokens)
        logits = outputs[str(self.decoder.logits)][0]
        return np.asarray(logits.reshape(-1, logits.shape[-1])[-len(tokens) :])

    def follow(self, text: Text, steps: int) -> Logits:
        """Teacher forcing: the text as a prompt, but its last tokens one by one.

        If those run other layers, the prompt gives just the one prediction that it gives in use.
        All of its rows would drown out their errors.
        """
        fed = text.tokens[:-1]
        split = max(len(fed) - steps, text.given) if self.decoder.cache else len(fed)
        first = self.take(fed[:split])[-1 if steps and self.decoder.steps_apart else 0 :]
        return np.concatenate([first, *(self.take([token]) for token in fed[split:])])
