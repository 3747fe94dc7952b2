"""Compares the tensors that Fusewright makes of sound and images with transformers' own.

Both sides read the same saved settings and the same files. Exits with 1 if any value differs by
more than the tolerance. Needs transformers and PyTorch beside Fusewright.
"""

import argparse
import json
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import soundfile
import soxr
import transformers
from numpy.typing import NDArray
from PIL import Image, ImageOps

from fusewright.optimizer.intake.model import load_model
from fusewright.optimizer.intake.samples import read_samples

_RATE = 16_000
# A step of an 8-bit pixel is at least 0.004.
_TOLERANCE = 1e-3
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


@dataclass(frozen=True)
class Case:
    name: str
    class_name: str
    settings: dict[str, Any] = field(default_factory=dict)
    """Few, as in older files, so that each class's defaults are compared too."""
    inputs: tuple[str, ...] = ("float[N, 3, H, W] pixel_values",)
    call: dict[str, Any] = field(default_factory=dict)

    @property
    def is_sound(self) -> bool:
        return self.class_name.endswith("FeatureExtractor")


_MEL = ("float[N, B, T] input_features",)
_WAVE = ("float[N, T] input_values",)
_PADDED = {"padding": "max_length", "max_length": 64_000, "truncation": True}
_CASES = (
    Case("Whisper", "WhisperFeatureExtractor", {}, _MEL),
    Case(
        "Whisper, 128 bands and a mask",
        "WhisperFeatureExtractor",
        {"feature_size": 128},
        (*_MEL, "int64[N, T] attention_mask"),
        {"return_attention_mask": True},
    ),
    Case("wav2vec 2.0", "Wav2Vec2FeatureExtractor", {}, _WAVE),
    Case(
        "wav2vec 2.0, 4 s",
        "Wav2Vec2FeatureExtractor",
        {},
        ("float[N, 64000] input_values",),
        _PADDED,
    ),
    Case(
        "wav2vec 2.0, 4 s and a mask",
        "Wav2Vec2FeatureExtractor",
        {"return_attention_mask": True},
        ("float[N, 64000] input_values", "int64[N, 64000] attention_mask"),
        _PADDED,
    ),
    Case("AST", "ASTFeatureExtractor", {}, ("float[N, 1024, 128] input_values",)),
    Case("DINOv2", "BitImageProcessor", {"size": {"shortest_edge": 256}, **_IMAGENET}),
    Case("TrOCR", "ViTImageProcessor", {"size": 384, "resample": 2}),
    Case("ResNet", "ConvNextImageProcessor", {"size": 224, "resample": 3, **_IMAGENET}),
    Case("ViT, not rescaled", "ViTImageProcessor", {"do_rescale": False, "image_std": [60] * 3}),
    Case(
        "DETR with its mask",
        "DetrImageProcessor",
        {"size": {"shortest_edge": 800, "longest_edge": 1333}},
        ("float[N, 3, H, W] pixel_values", "int64[N, H, W] pixel_mask"),
    ),
    # Version 5 has other defaults for these keys, but its own files state them.
    Case("ConvNext", "ConvNextImageProcessor", {"resample": 2}),
    Case("MobileViT", "MobileViTImageProcessor", {"resample": 2}),
    Case("Beit", "BeitImageProcessor", {"size": 256, "do_center_crop": True}),
    *(
        Case(name, f"{name}ImageProcessor")
        for name in (
            *("ViT", "CLIP", "Siglip", "Blip", "DeiT", "Segformer"),
            *("MobileNetV1", "MobileNetV2"),
            *("ConditionalDetr", "DeformableDetr", "RTDetr", "Yolos"),
        )
    ),
)


def _ours(case: Case, samples: Path, folder: Path) -> dict[str, dict[str, NDArray[Any]]]:
    """By file, what a job would feed a model that has these inputs and settings."""
    kind, name = case.inputs[0].rsplit(" ", 1)
    graph = f"g ({', '.join(case.inputs)}) => ({kind} y) {{ y = Identity({name}) }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    onnx.save(model, folder / "model.onnx")
    key = "feature_extractor_type" if case.is_sound else "image_processor_type"
    settings = {key: case.class_name, **case.settings}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    source = load_model(folder / "model.onnx", folder / "scratch", None)
    read = read_samples(samples, source, None, folder / "scratch").samples
    # transformers keeps only the first window of a long sound.
    return {sample.name.removesuffix(" part 0"): dict(sample.load()) for sample in read}


def _theirs(case: Case, files: Sequence[Path]) -> Iterator[Any]:
    # Version 5 keeps the classes that scale with Pillow under another name.
    kind = getattr(transformers, f"{case.class_name}Pil", None)
    processor = (kind or getattr(transformers, case.class_name)).from_dict(dict(case.settings))
    for file in files:
        if case.is_sound:
            channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
            sound = soxr.resample(channels.mean(1), rate, _RATE)
            yield processor(sound, sampling_rate=_RATE, return_tensors="np", **case.call)
        else:
            image = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
            yield processor(image, return_tensors="np")


def _largest_difference(case: Case, files: Sequence[Path]) -> float:
    with tempfile.TemporaryDirectory() as name:
        (samples := Path(name, "samples")).mkdir()
        for file in files:
            (samples / file.name).symlink_to(file.absolute())
        ours = _ours(case, samples, Path(name))
    return max(
        float(np.abs(array - theirs[key]).max()) if array.shape == theirs[key].shape else np.inf
        for file, theirs in zip(files, _theirs(case, files), strict=True)
        for key, array in ours[file.name].items()
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sounds", type=Path, help="a folder of sound files of up to 60 s")
    parser.add_argument("--images", type=Path, help="a folder of images")
    parser.add_argument("--files", type=int, default=8, help="how many of each to compare")
    arguments = parser.parse_args()
    if not (arguments.sounds or arguments.images):
        parser.error("give --sounds, --images or both")
    print(f"transformers {transformers.__version__}\n")
    print("| settings | files | largest difference |\n|---|---|---|")
    differences = []
    for case in _CASES:
        if folder := arguments.sounds if case.is_sound else arguments.images:
            pattern = r"(?i)\.(wav|flac|mp3|ogg)" if case.is_sound else r"(?i)\.(jpe?g|png)"
            files = sorted(f for f in folder.iterdir() if re.fullmatch(pattern, f.suffix))
            files = files[: arguments.files]
            differences.append(_largest_difference(case, files))
            print(f"| {case.name} | {len(files)} | {differences[-1]:.1e} |", flush=True)
    return int(not np.max(differences) <= _TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
