"""What an image processor's saved settings mean. Sizes are height and width."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from PIL import Image
from pydantic import Field, PositiveFloat

from fusewright.optimizer.intake.companions import configuration
from fusewright.optimizer.intake.processors import Processor, Settings
from fusewright.optimizer.intake.uploads import listed
from fusewright.optimizer.options import Preprocess
from fusewright.optimizer.workload.model import SourceModel

Size = tuple[int, int]
_Side = Annotated[int, Field(gt=0, le=2**16)]
_Sides = _Side | tuple[_Side, _Side] | dict[str, _Side | None]


@dataclass(frozen=True)
class Framing:
    """An image is stretched to `size`, or scaled to a `shortest` edge, or neither; then cropped."""

    size: Size | None = None
    shortest: int | None = None
    longest: int | None = None
    multiple: int = 1
    crop: Size | None = None

    @property
    def result(self) -> Size | None:
        """None where it depends on the image."""
        return self.crop or self.size

    def scaled(self, height: int, width: int) -> Size:
        """Rounds as transformers does."""
        if not self.shortest:
            return self.size or (height, width)
        short, long = sorted((height, width))
        wanted: float = self.shortest
        if self.longest and long / short * wanted > self.longest:
            wanted = self.longest * short / long
        if round(wanted) != short:
            short, long = round(wanted), int(wanted * long / short)
        short, long = (max(1, side // self.multiple) * self.multiple for side in (short, long))
        return (short, long) if height <= width else (long, short)

    def giving(self, result: Size) -> "Framing":
        """For another size, with the same share of the image kept."""
        if self.crop and self.size:
            height, width = (
                n * to // of for n, to, of in zip(self.size, result, self.crop, strict=True)
            )
            return Framing(size=(max(1, height), max(1, width)), crop=result)
        if self.crop and self.shortest:
            shortest = self.shortest * max(result) // max(self.crop)
            return Framing(shortest=max(1, shortest), crop=result)
        return Framing(crop=result) if self.crop else Framing(size=result)


@dataclass(frozen=True)
class ImageSettings:
    framing: Framing
    resample: Image.Resampling
    values: Preprocess
    """The mean, the std and the channel order, as a preset has them."""


class _Saved(Settings):
    do_resize: bool = True
    size: _Sides | None = None
    default_to_square: bool = True
    max_size: _Side | None = None
    resample: Image.Resampling = Image.Resampling.BILINEAR
    do_center_crop: bool = False
    crop_size: _Sides | None = None
    do_rescale: bool = True
    rescale_factor: float = Field(1 / 255, ge=1e-9, le=1e9)
    do_normalize: bool = True
    image_mean: float | tuple[float] | tuple[float, float, float] | None = None
    image_std: (
        PositiveFloat
        | tuple[PositiveFloat]
        | tuple[PositiveFloat, PositiveFloat, PositiveFloat]
        | None
    ) = None
    do_flip_channel_order: bool = False


class _SavedConvNext(_Saved):
    crop_pct: float = Field(0.875, ge=0.01, le=1)


_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_BICUBIC = {"resample": Image.Resampling.BICUBIC}
_BY_EDGE = {"default_to_square": False}
_CROPPED = {"do_center_crop": True, "crop_size": 224}
_DETECTORS = ("detr", "conditionaldetr", "deformabledetr", "yolos")
# Older files leave out whatever is their class's default.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "vit": {"size": 224, **_HALVES},
    "siglip": {"size": 224, **_BICUBIC, **_HALVES},
    "blip": {"size": 384, **_BICUBIC, **_OPENAI},
    "segformer": {"size": 512, **_IMAGENET},
    "rtdetr": {"size": (640, 640), "do_normalize": False, **_IMAGENET},
    "convnext": {"size": 384, **_BY_EDGE, **_HALVES},
    "mobilevit": {"size": 224, **_BY_EDGE, **_CROPPED, "crop_size": 256}
    | {"do_normalize": False, "do_flip_channel_order": True},
    **{name: {"size": 256, **_BICUBIC, **_CROPPED, **_HALVES} for name in ("deit", "beit")},
    **{
        name: {"size": 224, **_BICUBIC, **_BY_EDGE, **_CROPPED, **_OPENAI}
        for name in ("clip", "bit")
    },
    **{
        name: {"size": 256, **_BY_EDGE, **_CROPPED, **_HALVES}
        for name in ("mobilenetv1", "mobilenetv2")
    },
    **{name: {"size": 800, "max_size": 1333, **_BY_EDGE, **_IMAGENET} for name in _DETECTORS},
}
_BORROWED = {"resnet": "convnext", "regnet": "convnext", "swin": "vit", "dinov2": "bit"}
# Keys that do not change the pixels of a single image.
_IDLE = re.compile(
    r"_.*|.*(_type|_class|format|labels|annotations|_version)|auto_map|do_convert_rgb"
    r"|return_.*|device|disable_grouping|image_seq_length"
)
_CONVNEXT_STRETCHES_FROM = 384
_YOLOS_PATCH = 16


def image_settings(
    processor: Processor, source: SourceModel, warn: Callable[[str], None]
) -> ImageSettings:
    family = _family(processor, source)
    keys = processor.settings
    evident = {"do_center_crop": "crop_size" in keys, "do_normalize": "image_mean" in keys}
    kind = _SavedConvNext if family == "convnext" else _Saved
    saved = processor.parsed(kind, **_DEFAULTS.get(family, evident))
    settings = ImageSettings(
        _framing(saved, family, processor), saved.resample, _values(saved, processor)
    )
    if family not in _DEFAULTS:
        warn(
            f"{processor} is for '{processor.class_name or 'an unnamed class'}', which is not "
            "known, so the images were only resized, cropped and normalized as it says. If that "
            "class does more, send preprocessed arrays."
        )
    # A detector pads to the largest image of a batch.
    known = {*kind.model_fields, *(("do_pad",) if family in (*_DETECTORS, "rtdetr") else ())}
    if unused := [k for k, v in keys.items() if v and k not in known and not _IDLE.fullmatch(k)]:
        warn(
            f"did not apply {listed(unused)} of {processor} to the images. If that matters, "
            "send preprocessed arrays."
        )
    return settings


def _family(processor: Processor, source: SourceModel) -> str:
    name = processor.class_name or str(configuration(source, "config.json").get("model_type"))
    family = re.sub(r"(imageprocessor|featureextractor).*|[-_]", "", name.lower())
    return _BORROWED.get(family, family)


def _framing(saved: _Saved, family: str, processor: Processor) -> Framing:
    crop = None
    if saved.do_center_crop and not (crop := _height_and_width(saved.crop_size)):
        raise processor.refusal("crops, but gives no height and width in 'crop_size'")
    if not saved.do_resize:
        return Framing(crop=crop)
    sides = saved.size
    if isinstance(sides, int) and not saved.default_to_square:
        sides = {"shortest_edge": sides, "longest_edge": saved.max_size}
    if size := _height_and_width(sides):
        return Framing(size=size, crop=crop)
    edges = sides if isinstance(sides, dict) else {}
    if not (shortest := edges.get("shortest_edge")):
        raise processor.refusal("gives neither a shortest edge nor height and width in 'size'")
    if isinstance(saved, _SavedConvNext):
        if shortest >= _CONVNEXT_STRETCHES_FROM:
            return Framing(size=(shortest, shortest))
        return Framing(shortest=int(shortest / saved.crop_pct), crop=(shortest, shortest))
    multiple = _YOLOS_PATCH if family == "yolos" else 1
    return Framing(None, shortest, edges.get("longest_edge"), multiple, crop)


def _height_and_width(sides: _Sides | None) -> Size | None:
    if isinstance(sides, dict):
        height, width = sides.get("height"), sides.get("width")
        return (height, width) if height and width else None
    return (sides, sides) if isinstance(sides, int) else sides


def _values(saved: _Saved, processor: Processor) -> Preprocess:
    mean, std = (saved.image_mean, saved.image_std) if saved.do_normalize else (0, 1)
    if mean is None or std is None:
        raise processor.refusal("normalizes, but lacks 'image_mean' or 'image_std'")
    white = 255 * (saved.rescale_factor if saved.do_rescale else 1)
    return Preprocess(
        mean=(np.ravel(mean) / white).tolist(),
        std=(np.ravel(std) / white).tolist(),
        channel_order="bgr" if saved.do_flip_channel_order else "rgb",
    )
