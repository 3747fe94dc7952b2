"""How an image becomes a model's input: the presets, the layout, and the arithmetic."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fusewright.optimizer.errors import InvalidOptionsError, InvalidSamplesError
from fusewright.optimizer.intake import limits
from fusewright.optimizer.options import Preprocess, Preset
from fusewright.optimizer.workload.model import InputSpec
from fusewright.optimizer.workload.shapes import signature, spelled

_DEFAULTS = Preprocess(resize="bilinear", mean=0, std=1, channel_order="rgb")
_PRESETS: dict[Preset | None, Preprocess] = {
    None: Preprocess(),
    "imagenet": Preprocess(
        size=224, crop=0.875, mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]
    ),
    "inception": Preprocess(size=299, resize="bicubic", mean=0.5, std=0.5),
    "yolo": Preprocess(size=640),
}
_LETTERBOX_GREY = 114
_MOST_SCALED_PIXELS = 2**24


@dataclass(frozen=True)
class Recipe:
    """The option `preprocess`, with every blank filled in from its preset and the model."""

    height: int
    width: int
    channels: int
    axes: str
    """The input's layout, such as "nchw"."""
    resample: Image.Resampling
    crop: float | None
    is_letterboxed: bool
    is_bgr: bool
    mean_and_std: tuple[NDArray[np.float32], NDArray[np.float32]] | None
    """None for an integer input, which takes the pixels as they are."""

    def apply(self, image: Image.Image) -> NDArray[Any]:
        image = image.convert("L" if self.channels == 1 else "RGB")
        if self.crop:
            image = self._centre_cropped(image, self.crop)
        elif self.is_letterboxed:
            image = self._letterboxed(image)
        else:
            image = image.resize((self.width, self.height), self.resample)
        pixels = np.asarray(image).reshape(1, self.height, self.width, self.channels)
        pixels = pixels[..., ::-1] if self.is_bgr else pixels
        if self.mean_and_std:
            mean, std = self.mean_and_std
            pixels = (pixels.astype(np.float32) / 255 - mean) / std
        return np.asarray(np.einsum(f"nhwc->{self.axes}", pixels))

    def _centre_cropped(self, image: Image.Image, share: float) -> Image.Image:
        """Rounds as torchvision's Resize and CenterCrop do."""
        width, height = int(self.width / share), int(self.height / share)
        if width * image.height >= height * image.width:
            height = width * image.height // image.width
        else:
            width = height * image.width // image.height
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        right, bottom = left + self.width, top + self.height
        if width * height <= _MOST_SCALED_PIXELS:
            return image.resize((width, height), self.resample).crop((left, top, right, bottom))
        # A thin strip would grow huge, so only the part that is kept is scaled.
        x, y = image.width / width, image.height / height
        box = (left * x, top * y, min(image.width, right * x), min(image.height, bottom * y))
        return image.resize((self.width, self.height), self.resample, box)

    def _letterboxed(self, image: Image.Image) -> Image.Image:
        scale = min(self.width / image.width, self.height / image.height)
        width, height = max(1, round(image.width * scale)), max(1, round(image.height * scale))
        canvas = Image.new(
            image.mode, (self.width, self.height), (_LETTERBOX_GREY,) * self.channels
        )
        corner = ((self.width - width) // 2, (self.height - height) // 2)
        canvas.paste(image.resize((width, height), self.resample), corner)
        return canvas


def recipe_for(spec: InputSpec, option: Preset | Preprocess | None) -> Recipe:
    axes = _axes(spec)
    declared = dict(zip(axes, spec.shape or (), strict=False))
    fixed = {axis: size for axis, size in declared.items() if isinstance(size, int)}
    takes_pixels = spec.dtype.kind in "iu"
    if option is None and not takes_pixels:
        raise InvalidOptionsError(
            "The samples are images, so the option `preprocess` must say how the model wants "
            "them: 'imagenet', 'inception', 'yolo', or an object with size, mean and std."
        )
    given = option if isinstance(option, Preprocess) else Preprocess(preset=option)
    preset = _PRESETS[given.preset]
    merged = _DEFAULTS.model_copy(
        update=preset.model_dump(exclude_none=True) | given.model_dump(exclude_none=True)
    )
    channels = fixed.get("c", 3 if "c" in axes else 1)
    height, width = _size(spec, fixed, given, preset)
    mean, std = (_per_channel(key, merged, given, channels) for key in ("mean", "std"))
    return Recipe(
        height=height,
        width=width,
        channels=channels,
        axes=axes,
        resample=Image.Resampling[str(merged.resize).upper()],
        crop=merged.crop,
        is_letterboxed=given.preset == "yolo",
        is_bgr=merged.channel_order == "bgr",
        mean_and_std=None if takes_pixels else (mean, std),
    )


def _axes(spec: InputSpec) -> str:
    """The layout that puts the channels on an axis of 3, or else 1, or else any size."""
    if spec.shape is None:
        return "nchw"
    layouts = {4: ("nchw", "nhwc"), 3: ("chw", "hwc")}.get(len(spec.shape), ())
    for channels in (3, 1):
        for axes in layouts:
            if spec.shape[axes.index("c")] == channels:
                return axes
    if len(spec.shape) == 3:
        return "nhw"
    free = [axes for axes in layouts if not isinstance(spec.shape[axes.index("c")], int)]
    if not free:
        raise InvalidSamplesError(
            f"The samples are images, but the model takes {signature([spec])}: expected height, "
            "width and 1 or 3 channels. Send arrays in an .npz file."
        )
    return free[-1] if str(spec.shape[-1]).lower().startswith(("c", "num_c")) else free[0]


def _size(
    spec: InputSpec, fixed: dict[str, int], given: Preprocess, preset: Preprocess
) -> tuple[int, int]:
    size = given.size or preset.size
    wanted = size if isinstance(size, tuple) else (size, size)
    height, width = fixed.get("h", wanted[0]), fixed.get("w", wanted[1])
    if not (height and width):
        raise InvalidOptionsError(
            f"The model takes images of any size ({signature([spec])}). Give `preprocess.size`."
        )
    if given.size and wanted != (height, width):
        raise InvalidOptionsError(
            f"`preprocess.size` does not fit input '{spec.name}': expected {spelled(spec.shape)}, "
            f"found {wanted[0]} by {wanted[1]}. Leave the size out."
        )
    limits.SAMPLE_SIZE.check(height * width * 3 * 4, "An image of `preprocess.size`")
    return height, width


def _per_channel(
    key: str, merged: Preprocess, given: Preprocess, channels: int
) -> NDArray[np.float32]:
    values = np.array(getattr(merged, key), np.float32).reshape(-1)
    if getattr(given, key) is None:  # A preset's, which are for red, green and blue.
        if channels == 1:
            return np.array([values.mean()])
        return values[::-1] if merged.channel_order == "bgr" else values
    if values.size in (1, channels):
        return values
    raise InvalidOptionsError(
        f"`preprocess.{key}` does not fit the model: expected one value for each of its "
        f"{channels} channels, or a single one, found {values.size}."
    )
