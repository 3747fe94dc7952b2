"""A decoder, stepped along each text with its own cache."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.language import measures, peers
from benchmarks.language.decoders import Decoder, Logits
from benchmarks.language.export import Export
from benchmarks.workloads.targets import Figures
from benchmarks.workloads.trials.trial import Trial
from benchmarks.zoo.datasets import spread
from benchmarks.zoo.runners import Candidate

KL, PREFILL, DECODE = "KL, nats a token", "prefill, tokens/s", "decode, tokens/s"
_TIMED_PROMPT, _TIMED_STEPS = 128, 32
_JUDGED_PROMPT, _JUDGED_STEPS = 24, 15
_SLOTS = _TIMED_PROMPT + _TIMED_STEPS


class Language(Trial[Decoder, list[int], Logits]):
    sample_noun = "texts"

    def read(self, folder: Path, limit: int | None) -> list[list[int]]:
        return spread(Export(self.upload).tokens_by_line(folder / "evaluation.txt"), limit)

    def open(self, parts: Sequence[Candidate]) -> Decoder:
        return Export(self.upload).decoder(parts[0], _SLOTS, threads=1)

    def peers(self, work: Path, gguf: Path | None) -> Mapping[str, Callable[[], Decoder]]:
        return peers.openers(Export(self.upload), gguf, work, _SLOTS, threads=1)

    def answer(self, model: Decoder, sample: list[int]) -> Logits:
        passage = sample[: _JUDGED_PROMPT + _JUDGED_STEPS]
        return measures.log_probabilities(model, [passage], _JUDGED_PROMPT)

    def quality(self, want: Sequence[Logits], got: Sequence[Logits]) -> Figures:
        found = measures.fidelity(np.concatenate(want), np.concatenate(got))
        return {KL: found.kl, "top-1 agreement, %": found.agreement}

    def speeds(
        self, models: Mapping[str, Decoder], want: Sequence[Logits], rounds: int
    ) -> dict[str, Figures]:
        found = measures.time_in_turns(models, self.samples, _TIMED_PROMPT, _TIMED_STEPS, rounds)
        return {name: {PREFILL: x.prefill, DECODE: x.decode} for name, x in found.items()}
