"""Each model as its exporter writes it. The exporters run in environments of their own."""

import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Tool = Literal["optimum", "genai"]
Pythons = dict[Tool, Path]
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# As `optimum-cli export onnx`, which has no flag to skip its slow comparison with PyTorch.
_OPTIMUM = (
    "import sys; from optimum.exporters.onnx import main_export; "
    "main_export(*sys.argv[1:], do_validation=False)"
)
# Logits for the last token alone, and a table apart from the last product.
_GENAI_OPTIONS = ("hf_token=false", "prune_lm_head=true", "shared_embeddings=false")


@dataclass(frozen=True)
class Optimum:
    repository: str
    task: str
    tool: Tool = "optimum"

    def write(self, target: Path, pythons: Pythons) -> None:
        command = [pythons[self.tool], "-c", _OPTIMUM, self.repository, target, self.task]
        subprocess.run(list(map(str, command)), check=True)


@dataclass(frozen=True)
class GenAI:
    repository: str
    tool: Tool = "genai"

    def write(self, target: Path, pythons: Pythons) -> None:
        from huggingface_hub import snapshot_download

        weights = snapshot_download(self.repository, allow_patterns=["*.json", "model.safetensors"])
        with tempfile.TemporaryDirectory() as cache:
            command = [
                *(pythons[self.tool], "-m", "onnxruntime_genai.models.builder"),
                *("--input", weights, "--output", target, "--cache_dir", cache),
                *("--execution_provider", "cpu", "--precision", "fp32"),
                *("--extra_options", *_GENAI_OPTIONS),
            ]
            subprocess.run(list(map(str, command)), check=True)


@dataclass(frozen=True)
class Piper:
    """Its makers publish it in ONNX."""

    tool: None = None

    def write(self, target: Path, _pythons: Pythons) -> None:
        target.mkdir()
        shutil.copyfile(voice_file(), target / "model.onnx")


Exporter = Optimum | GenAI | Piper


def voice_file(suffix: str = "") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("rhasspy/piper-voices", _VOICE + suffix))
