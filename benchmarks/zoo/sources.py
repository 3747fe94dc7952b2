"""Where the user keeps the data that the repository does not hold."""

from pathlib import Path
from typing import Literal

from benchmarks.zoo.datasets import PARTS, image_paths, sentence_path

Source = Literal["images", "sentences", "ultraface"]
DESCRIPTIONS: dict[Source, str] = {
    "images": "a folder with images in calibration/ and evaluation/",
    "sentences": "a folder with calibration.tsv and evaluation.tsv",
    "ultraface": "UltraFace's RFB-320 .onnx file",
}
Sources = dict[Source, Path]


def lack(source: Source, sources: Sources) -> str | None:
    """Why a source cannot be used, or None if it can."""
    if source not in sources:
        return f"needs --{source}, {DESCRIPTIONS[source]}"
    path = sources[source]
    match source:
        case "images":
            is_usable = all(image_paths(path, part) for part in PARTS)
        case "sentences":
            is_usable = all(sentence_path(path, part).is_file() for part in PARTS)
        case "ultraface":
            is_usable = path.is_file()
    return None if is_usable else f"--{source} {path} is not {DESCRIPTIONS[source]}"
