"""Whisper from sound to English text: the encoder, then greedy steps of the merged decoder."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly
from tokenizers import Tokenizer

from benchmarks.language.decoders import empty_cache, present_of
from benchmarks.workloads.targets import Figures
from benchmarks.workloads.trials.spectra import mel_power
from benchmarks.workloads.trials.trial import PlainTrial, Sessions
from benchmarks.zoo.datasets import spread
from benchmarks.zoo.folder import Array

SAME_TOKENS = "the original's tokens, %"
# Three times a long sample's. It ends a model that repeats itself.
_MOST_TOKENS = 100


class Transcribing(PlainTrial[Array, list[int]]):
    parts = ("encoder_model.onnx", "decoder_model_merged.onnx")
    sample_noun = "recordings"
    timed_samples = 1
    peer_settings: ClassVar = {"per_channel": True, "op_types_to_quantize": ["MatMul", "Gather"]}

    def __init__(self, folder: Path, limit: int | None) -> None:
        super().__init__(folder, limit)
        self._tokenizer = Tokenizer.from_file(str(self.upload / "tokenizer.json")).compile()
        self._rules = rules = json.loads((self.upload / "generation_config.json").read_bytes())
        self._prompt = [
            rules["decoder_start_token_id"],
            rules["lang_to_id"]["<|en|>"],
            rules["task_to_id"]["transcribe"],
            rules["no_timestamps_token_id"],
        ]

    def read(self, folder: Path, limit: int | None) -> list[Array]:
        settings = json.loads((self.upload / "preprocessor_config.json").read_bytes())
        paths = spread(sorted(folder.glob("evaluation/*.wav")), limit)
        return [features(_sound(path, settings["sampling_rate"]), settings) for path in paths]

    def answer(self, model: Sessions, sample: Array) -> list[int]:
        return self._transcribe(model, sample, None)

    def repeat(self, model: Sessions, sample: Array, want: list[int]) -> list[int]:
        """Along the original's tokens, or a model that stops early would seem fast."""
        return self._transcribe(model, sample, want)

    def quality(self, want: Sequence[list[int]], got: Sequence[list[int]]) -> Figures:
        wanted, given = ([self._words(tokens) for tokens in each] for each in (want, got))
        return {SAME_TOKENS: 100 - error_rate(want, got), "WER, %": error_rate(wanted, given)}

    def _words(self, tokens: list[int]) -> list[str]:
        return re.findall(r"[\w']+", self._tokenizer.decode(tokens).lower())

    def _transcribe(self, model: Sessions, sample: Array, forced: list[int] | None) -> list[int]:
        encoder, decoder = model.parts
        heard = encoder.run(None, {"input_features": sample})[0]
        cache, tokens = empty_cache(decoder), list[int]()
        while len(tokens) < _MOST_TOKENS:
            feed = {
                "input_ids": np.array([tokens[-1:] or self._prompt], np.int64),
                "encoder_hidden_states": heard,
                "use_cache_branch": np.array([bool(tokens)]),
            }
            # Only the first call computes the keys and values of the sound.
            renewed = [name for name in cache if not tokens or ".encoder." not in name]
            logits, *presents = decoder.run(["logits", *map(present_of, renewed)], feed | cache)
            cache.update(zip(renewed, presents, strict=True))
            token = self._likeliest(logits[0, -1], is_first=not tokens)
            if forced is not None:
                token = [*forced, self._rules["eos_token_id"]][len(tokens)]
            if token == self._rules["eos_token_id"]:
                break
            tokens.append(token)
        return tokens

    def _likeliest(self, logits: Array, is_first: bool) -> int:
        logits[self._rules["suppress_tokens"]] = -np.inf
        if is_first:
            logits[self._rules["begin_suppress_tokens"]] = -np.inf
        return int(logits.argmax())


def _sound(path: Path, rate: int) -> Array:
    recorded_rate, levels = wavfile.read(path)
    if levels.dtype != np.int16 or levels.ndim != 1:
        raise ValueError(f"{path} must have one channel of 16 bits")
    return np.asarray(resample_poly(levels / 2**15, rate, recorded_rate))


def features(sound: Array, settings: Mapping[str, Any]) -> Array:
    length = settings["n_samples"]
    sizes = (settings[key] for key in ("sampling_rate", "n_fft", "hop_length", "feature_size"))
    power = mel_power(np.pad(sound[:length], (0, max(length - len(sound), 0))), *sizes)[:, :-1]
    logs = np.log10(np.maximum(power, 1e-10))
    return np.asarray((np.maximum(logs, logs.max() - 8) + 4) / 4, np.float32)[None]


def error_rate(want: Sequence[Sequence[object]], got: Sequence[Sequence[object]]) -> float:
    """Replacements, insertions and deletions, in percent of all that was wanted."""
    return 100 * sum(_edits(a, b) for a, b in zip(want, got, strict=True)) / sum(map(len, want))


def _edits(want: Sequence[object], got: Sequence[object]) -> int:
    costs = list(range(len(got) + 1))
    for wanted in want:
        above, costs = costs, [costs[0] + 1]
        for index, given in enumerate(got):
            costs.append(min(above[index] + (wanted != given), above[index + 1] + 1, costs[-1] + 1))
    return costs[-1]
