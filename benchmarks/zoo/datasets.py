"""The user's images and sentences, as the arrays that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from PIL import Image

from benchmarks.zoo.folder import LABELS, Array, Arrays

Part = Literal["calibration", "evaluation"]
PARTS: tuple[Part, ...] = ("calibration", "evaluation")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
TOKENS = 64
T = TypeVar("T")


@dataclass(frozen=True)
class ImageFormat:
    width: int
    height: int
    crop: float | None = None
    """The share of the shorter side that a centre square keeps. None keeps the whole image."""
    mean: float | tuple[float, float, float] = 0.5
    std: float | tuple[float, float, float] = 0.5

    def tensor(self, path: Path) -> Array:
        with Image.open(path) as file:
            image = file.convert("RGB")
        box = None
        if self.crop:
            side = self.crop * min(image.size)
            x, y = ((length - side) / 2 for length in image.size)
            box = (x, y, x + side, y + side)
        image = image.resize((self.width, self.height), Image.Resampling.BICUBIC, box)
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        return np.moveaxis((np.asarray(image, np.float32) / 255 - mean) / std, -1, 0)


def spread(items: Sequence[T], count: int | None) -> list[T]:
    """At most `count` of them, evenly apart. None takes all."""
    count = len(items) if count is None else min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def image_paths(folder: Path, part: Part) -> list[Path]:
    return sorted(p for p in (folder / part).glob("*") if p.suffix.lower() in IMAGE_SUFFIXES)


def sentence_path(folder: Path, part: Part) -> Path:
    return folder / f"{part}.tsv"


def read_images(folder: Path, part: Part, form: ImageFormat, *, labelled: bool) -> Arrays:
    paths = image_paths(folder, part)
    labels = {LABELS: np.array([_class_index(path) for path in paths])} if labelled else {}
    return {"input": np.stack([form.tensor(path) for path in paths]), **labels}


def _class_index(path: Path) -> int:
    digits = path.name.removesuffix(path.name.lstrip("0123456789"))
    if not digits:
        raise ValueError(f"{path} has no class index; start its name with one, as in 281_cat.jpg")
    return int(digits)


def read_rows(path: Path) -> list[tuple[str, int]]:
    """Each sentence of a TSV file, with its class index."""
    rows = []
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        text, tab, label = line.rpartition("\t")
        if tab and label.isdecimal():
            rows.append((text, int(label)))
        elif line.strip():
            raise ValueError(f"line {number} of {path} must be a sentence, a tab and a class index")
    return rows


def read_sentences(
    folder: Path, part: Part, repository: str, inputs: tuple[str, ...], *, labelled: bool
) -> Arrays:
    from transformers import AutoTokenizer

    rows = read_rows(sentence_path(folder, part))
    encoded = AutoTokenizer.from_pretrained(repository)(
        [text for text, _ in rows],
        max_length=TOKENS,
        padding="max_length",
        truncation=True,
        return_token_type_ids=True,
    )
    labels = {LABELS: np.array([label for _, label in rows])} if labelled else {}
    return {name: np.array(encoded[name], np.int64) for name in inputs} | labels
