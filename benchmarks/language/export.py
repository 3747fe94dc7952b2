"""A language model's folder, as Optimum or ONNX Runtime GenAI's model builder writes it."""

import json
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from benchmarks.language.decoders import Decoder, GrowingDecoder, OnnxDecoder
from benchmarks.zoo.runners import Candidate


@dataclass(frozen=True)
class Export:
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def decoder(self, candidate: Candidate, slots: int, threads: int) -> Decoder:
        """Drives this model, or one made from it, as the exporter's own runtime does."""
        if not (settings := self.folder / "genai_config.json").exists():
            return GrowingDecoder(candidate, threads)
        sizes = json.loads(settings.read_text())["model"]["decoder"]
        shape = 1, sizes["num_key_value_heads"], slots, sizes["head_size"]
        return OnnxDecoder(candidate, shape, threads)

    def tokens_by_line(self, text: Path) -> list[list[int]]:
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json")).compile()
        lines = [line for line in text.read_text("utf-8").splitlines() if line.strip()]
        return [list(each.ids) for each in tokenizer.encode_batch(lines)]
