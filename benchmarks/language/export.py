"""A folder as ONNX Runtime GenAI's model builder writes it, and samples for a job on it."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from benchmarks.language.decoders import OnnxDecoder

_LONGEST_PROMPT, _STEPS_A_LINE, _LONGEST_PAST = 128, 2, 80


@dataclass(frozen=True)
class Export:
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def cache_shape(self, slots: int) -> tuple[int, ...]:
        sizes = json.loads((self.folder / "genai_config.json").read_text())["model"]["decoder"]
        return 1, sizes["num_key_value_heads"], slots, sizes["head_size"]

    def tokens_by_line(self, text: Path) -> list[list[int]]:
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json")).compile()
        lines = [line for line in text.read_text("utf-8").splitlines() if line.strip()]
        return [list(each.ids) for each in tokenizer.encode_batch(lines)]

    def write_samples(self, text: Path, out: Path) -> None:
        """For each line, its prompt, and some single steps with the float model's cache."""
        decoder = OnnxDecoder(self.model, self.cache_shape(_LONGEST_PROMPT), threads=1)
        random = np.random.default_rng(0)
        out.mkdir(parents=True, exist_ok=True)
        for number, line in enumerate(self.tokens_by_line(text)):
            tokens = line[:_LONGEST_PROMPT]
            decoder.restart()
            decoder.feed(tokens)
            longest = min(len(tokens), _LONGEST_PAST)
            steps = random.integers(longest // 4, longest, _STEPS_A_LINE)
            for index, (start, end) in enumerate([(0, len(tokens)), *((s, s + 1) for s in steps)]):
                feed = {name: cache[:, :, :start] for name, cache in decoder.caches.items()}
                ids, mask = np.array([tokens[start:end]]), np.ones((1, end), np.int64)
                path = out / f"{number}-{index}.npz"
                np.savez(path, allow_pickle=False, input_ids=ids, attention_mask=mask, **feed)
