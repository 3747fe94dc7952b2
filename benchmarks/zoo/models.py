"""The reference models: their data, their weights, and the options of our job."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.zoo import exports
from benchmarks.zoo.datasets import ImageFormat, Part, read_images, read_sentences
from benchmarks.zoo.folder import Arrays, ModelFolder, staged
from benchmarks.zoo.sources import Source, Sources, lack


@dataclass(frozen=True)
class TextFormat:
    tokenizer: str
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Model:
    name: str
    form: ImageFormat | TextFormat
    weights: Callable[[Arrays, Path], None] | Source
    """Writes the model, given its calibration set; or names the user's file that is the model."""
    options: Mapping[str, object]
    is_transformer: bool = False

    def lacks(self, sources: Sources) -> list[str]:
        """Why the model cannot be built from these sources."""
        needs: list[Source] = ["images" if isinstance(self.form, ImageFormat) else "sentences"]
        if isinstance(self.weights, str):
            needs.append(self.weights)
        return [reason for source in needs if (reason := lack(source, sources))]

    def build(self, folder: ModelFolder, sources: Sources) -> None:
        with staged(folder.model) as target:
            staging = ModelFolder(target.parent)
            _save(staging.evaluation, self._samples("evaluation", sources))
            calibration = self._samples("calibration", sources)
            _save(staging.calibration, calibration)
            if isinstance(self.weights, str):
                shutil.copyfile(sources[self.weights], target)
            else:
                self.weights(calibration, target)

    def _samples(self, part: Part, sources: Sources) -> Arrays:
        labelled = part == "evaluation" and self.options.get("task") == "classification"
        if isinstance(self.form, ImageFormat):
            return read_images(sources["images"], part, self.form, labelled=labelled)
        return read_sentences(
            sources["sentences"], part, self.form.tokenizer, self.form.inputs, labelled=labelled
        )


def _save(path: Path, arrays: Arrays) -> None:
    np.savez(path, allow_pickle=False, **arrays)


_IMAGENET = ImageFormat(224, 224, 0.95, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_MINILM = "Xenova/all-MiniLM-L6-v2"
_VIT = "google/vit-base-patch16-224"

MODELS = {
    model.name: model
    for model in (
        Model(
            "resnet18",
            _IMAGENET,
            partial(exports.trained_cnn, "resnet18.a1_in1k"),
            {"task": "classification", "accuracy": {"min_sqnr_db": 15}},
        ),
        Model(
            "resnet50",
            _IMAGENET,
            partial(exports.trained_cnn, "resnet50.a1_in1k"),
            {"task": "classification", "accuracy": {"min_sqnr_db": 12}},
        ),
        Model(
            "inception_v3",
            ImageFormat(299, 299, 0.875),
            partial(exports.seeded_cnn, "inception_v3"),
            {"accuracy": {"min_sqnr_db": 13}},
        ),
        Model(
            "darknet21",
            ImageFormat(256, 256, 0.875),
            partial(exports.seeded_cnn, "darknet21"),
            {"accuracy": {"min_sqnr_db": 12}},
        ),
        Model("ultraface", ImageFormat(320, 240, mean=127 / 255, std=128 / 255), "ultraface", {}),
        Model(
            "distilbert",
            TextFormat(_DISTILBERT, ("input_ids", "attention_mask")),
            partial(exports.transformer, "AutoModelForSequenceClassification", _DISTILBERT),
            {"task": "classification", "accuracy": {"min_agreement": 98}},
            is_transformer=True,
        ),
        Model(
            "minilm",
            TextFormat(_MINILM, ("input_ids", "attention_mask", "token_type_ids")),
            partial(exports.published, _MINILM),
            {"accuracy": {"min_sqnr_db": 15}},
            is_transformer=True,
        ),
        Model(
            "vit",
            ImageFormat(224, 224),
            partial(exports.transformer, "AutoModelForImageClassification", _VIT),
            {"task": "classification", "accuracy": {"min_agreement": 98}},
            is_transformer=True,
        ),
    )
}
