"""The tokenizer and configuration files that an exporter writes beside a model."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fusewright.optimizer.artifacts import MODEL, POOLING
from fusewright.optimizer.errors import InvalidModelError
from fusewright.optimizer.intake.json_text import json_document
from fusewright.optimizer.intake.uploads import UserFile
from fusewright.optimizer.workload.model import SourceModel

VOICE = f"{MODEL}.json"
"""Piper names it after the model, so it is renamed with it."""

# Known names only: the folder may also hold samples, checkpoints and code.
_NAMES = (
    *("config.json", "generation_config.json", "genai_config.json", "ort_config.json"),
    *("preprocessor_config.json", "processor_config.json", "audio_processor_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "tokens.txt", "normalizer.json"),
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model"),
    *("source.spm", "target.spm", "chat_template.jinja", "chat_template.json"),
    *("sentence_bert_config.json", "config_sentence_transformers.json", "modules.json", POOLING),
)


def companions_of(model: UserFile) -> dict[str, Path]:
    """In its folder, or within the upload in one above, as where the model lies in `onnx/`."""
    folders = model.path.parents[: len(model.place.parts)]
    found = {
        name: folder / name
        for folder in reversed(folders)
        for name in _NAMES
        if (folder / name).is_file()
    }
    voice = model.path.with_name(f"{model.path.name}.json")
    return found | ({VOICE: voice} if voice.is_file() else {})


def companion(source: SourceModel, name: str) -> UserFile | None:
    path = source.companions.get(name)
    return UserFile(path, name, InvalidModelError) if path else None


def configuration(source: SourceModel, name: str) -> Mapping[str, Any]:
    """The settings in one of the JSON files. Empty where the model came without it."""
    if (file := companion(source, name)) is None:
        return {}
    document = json_document(file)
    if not isinstance(document, dict):
        raise file.refusal("holds no JSON object. Send it as the exporter wrote it.")
    return document


def bring_along(files: Mapping[str, Path], folder: Path, renamed: str | None) -> None:
    """Copy them beside a result. `renamed` is the file that is now called model.onnx."""
    for name, path in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        content = path.read_bytes()
        if name == "genai_config.json" and renamed:
            named = rf'"([^"]*/)?{re.escape(renamed)}"'
            content = re.sub(named.encode(), f'"{MODEL}"'.encode(), content)
        (folder / name).write_bytes(content)
