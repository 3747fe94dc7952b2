"""An image encoder, of which users keep the first token's vector."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.workloads.targets import Figures
from benchmarks.workloads.trials.trial import PlainTrial, Sessions
from benchmarks.zoo.datasets import image_paths, spread
from benchmarks.zoo.folder import Array

COSINE = "mean cosine"


class Embedding(PlainTrial[Array, Array]):
    sample_noun = "photos"

    def read(self, folder: Path, limit: int | None) -> list[Array]:
        settings = json.loads((self.upload / "preprocessor_config.json").read_bytes())
        return [pixels(path, settings) for path in spread(image_paths(folder, "evaluation"), limit)]

    def answer(self, model: Sessions, sample: Array) -> Array:
        return np.array(model.parts[0].run(None, {"pixel_values": sample})[0][0, 0])

    def quality(self, want: Sequence[Array], got: Sequence[Array]) -> Figures:
        norm = np.linalg.norm
        cosines = [a @ b / (norm(a) * norm(b)) for a, b in zip(want, got, strict=True)]
        return {COSINE: float(np.mean(cosines)), "lowest cosine": float(np.min(cosines))}


def pixels(path: Path, settings: Mapping[str, Any]) -> Array:
    """Scaled by the shorter side, cropped in the centre, and normalized."""
    with Image.open(path) as file:
        image = file.convert("RGB")
    width, height = (x * settings["size"]["shortest_edge"] // min(image.size) for x in image.size)
    scaled = np.asarray(image.resize((width, height), settings["resample"]))
    rows, columns = settings["crop_size"]["height"], settings["crop_size"]["width"]
    top, left = (height - rows) // 2, (width - columns) // 2
    values = scaled[top : top + rows, left : left + columns] * settings["rescale_factor"]
    normal = (values - settings["image_mean"]) / settings["image_std"]
    return np.ascontiguousarray(np.moveaxis(normal, -1, 0)[None], np.float32)
