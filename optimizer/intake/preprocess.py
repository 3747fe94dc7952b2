"""How an image becomes a model's input: the presets, the layout, and the arithmetic."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fusewright.optimizer.errors import InvalidModelError, InvalidOptionsError, InvalidSamplesError
from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.image_settings import Framing, ImageSettings, Size, image_settings
from fusewright.optimizer.intake.processors import image_processor
from fusewright.optimizer.intake.reading import Reading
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

_Fit = Callable[[Image.Image, Image.Resampling], Image.Image]


@dataclass(frozen=True)
class Recipe:
    """The option `preprocess`, with every blank filled in from its preset or the model."""

    fit: _Fit
    resample: Image.Resampling
    channels: int
    axes: str
    """The input's layout, such as "nchw"."""
    is_bgr: bool
    mean_and_std: tuple[NDArray[np.float32], NDArray[np.float32]] | None
    """None for an integer input, which takes the pixels as they are."""

    def apply(self, image: Image.Image) -> NDArray[Any]:
        image = self.fit(image.convert("L" if self.channels == 1 else "RGB"), self.resample)
        pixels = np.asarray(image).reshape(1, image.height, image.width, self.channels)
        pixels = pixels[..., ::-1] if self.is_bgr else pixels
        if self.mean_and_std:
            mean, std = self.mean_and_std
            pixels = (pixels.astype(np.float32) / 255 - mean) / std
        return np.asarray(np.einsum(f"nhwc->{self.axes}", pixels))

    def restore(self, array: NDArray[Any]) -> NDArray[np.uint8]:
        """The pixels that `apply` took, as (rows, height, width, channels)."""
        missing = "".join(axis for axis in "nc" if axis not in self.axes)
        whole = array.reshape((1,) * len(missing) + array.shape)
        pixels = np.einsum(f"{missing}{self.axes}->nhwc", whole).astype(np.float32)
        if self.mean_and_std:
            mean, std = self.mean_and_std
            pixels = (pixels * std + mean) * 255
        pixels = pixels[..., ::-1] if self.is_bgr else pixels
        return np.asarray(pixels.round().clip(0, 255), np.uint8)


def recipe_for(spec: InputSpec, reading: Reading) -> Recipe:
    option = reading.preprocess
    axes = _axes(spec)
    declared = dict(zip(axes, spec.shape or (), strict=False))
    fixed = {axis: size for axis, size in declared.items() if isinstance(size, int)}
    takes_pixels = spec.dtype.kind in "iu"
    given = option if isinstance(option, Preprocess) else Preprocess(preset=option)
    needs_settings = option is None and not takes_pixels
    is_whole_recipe = given.preset or given.mean is not None or given.std is not None
    saved = None if is_whole_recipe else _saved_settings(reading, is_needed=needs_settings)
    if needs_settings and not saved:
        raise InvalidOptionsError(
            "The samples are images, so the option `preprocess` must say how the model wants "
            "them: 'imagenet', 'inception', 'yolo', or an object with size, mean and std. "
            "Or send the model with its 'preprocessor_config.json'."
        )
    preset = saved.values if saved else _PRESETS[given.preset]
    merged = _DEFAULTS.model_copy(
        update=preset.model_dump(exclude_none=True) | given.model_dump(exclude_none=True)
    )
    fit: _Fit
    if saved and not given.crop:
        fit = partial(_framed, _fitted(saved.framing, spec, fixed, given, reading))
    else:
        size = _size(spec, fixed, given, saved.framing.result if saved else preset.size)
        if merged.crop:
            fit = partial(_centre_cropped, size, merged.crop)
        elif given.preset == "yolo":
            fit = partial(_letterboxed, size)
        else:
            fit = partial(_framed, Framing(size))
    resample = Image.Resampling[str(merged.resize).upper()]
    channels = fixed.get("c", 3 if "c" in axes else 1)
    mean, std = (_per_channel(key, merged, given, channels) for key in ("mean", "std"))
    return Recipe(
        fit=fit,
        resample=saved.resample if saved and not given.resize else resample,
        channels=channels,
        axes=axes,
        is_bgr=merged.channel_order == "bgr",
        mean_and_std=None if takes_pixels else (mean, std),
    )


def _saved_settings(reading: Reading, *, is_needed: bool) -> ImageSettings | None:
    try:
        processor = image_processor(reading.source)
        return image_settings(processor, reading.source, reading.warn) if processor else None
    except InvalidModelError as error:
        if is_needed:
            raise InvalidModelError(
                f"{error} The option `preprocess` can also replace it."
            ) from None
        reading.warn(f"went by the option `preprocess` and the model's input alone: {error}")
        return None


def _fitted(
    framing: Framing, spec: InputSpec, fixed: dict[str, int], given: Preprocess, reading: Reading
) -> Framing:
    """The option's size and the model's own go before that of its files."""
    if not (given.size or fixed.keys() & {"h", "w"}):
        return framing
    size = _size(spec, fixed, given, framing.result)
    if size == framing.result:
        return framing
    if not given.size:
        reading.warn(
            f"scaled the images to {size[0]} by {size[1]}, as input '{spec.name}' demands, though "
            "the model's preprocessor settings give another size."
        )
    return framing.giving(size)


def _framed(framing: Framing, image: Image.Image, resample: Image.Resampling) -> Image.Image:
    scaled = framing.scaled(image.height, image.width)
    kept = framing.crop or scaled
    limits.SAMPLE_SIZE.check(kept[0] * kept[1] * 3 * 4, "An image as the model's files scale it")
    corner = ((scaled[0] - kept[0]) // 2, (scaled[1] - kept[1]) // 2)
    return _scaled_part(image, resample, scaled, corner, kept)


def _centre_cropped(
    kept: Size, share: float, image: Image.Image, resample: Image.Resampling
) -> Image.Image:
    """Rounds as torchvision's Resize and CenterCrop do."""
    height, width = int(kept[0] / share), int(kept[1] / share)
    if width * image.height >= height * image.width:
        height = width * image.height // image.width
    else:
        width = height * image.width // image.height
    corner = (round((height - kept[0]) / 2), round((width - kept[1]) / 2))
    return _scaled_part(image, resample, (height, width), corner, kept)


def _scaled_part(
    image: Image.Image, resample: Image.Resampling, scaled: Size, corner: Size, kept: Size
) -> Image.Image:
    """Black where the part reaches beyond the image."""
    (height, width), (top, left) = scaled, corner
    if width * height <= _MOST_SCALED_PIXELS:
        image = image.resize((width, height), resample)
    else:  # A thin strip would grow huge, so only the part that is kept is scaled.
        x, y = image.width / width, image.height / height
        right, bottom = (
            min(image.width, (left + kept[1]) * x),
            min(image.height, (top + kept[0]) * y),
        )
        box = (max(0, left) * x, max(0, top) * y, right, bottom)
        image = image.resize((min(width, kept[1]), min(height, kept[0])), resample, box)
        top, left = min(0, top), min(0, left)
    return image.crop((left, top, left + kept[1], top + kept[0]))


def _letterboxed(size: Size, image: Image.Image, resample: Image.Resampling) -> Image.Image:
    canvas = Image.new(image.mode, size[::-1], (_LETTERBOX_GREY,) * len(image.getbands()))
    scale = min(canvas.width / image.width, canvas.height / image.height)
    width, height = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    corner = ((canvas.width - width) // 2, (canvas.height - height) // 2)
    canvas.paste(image.resize((width, height), resample), corner)
    return canvas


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
    spec: InputSpec, fixed: dict[str, int], given: Preprocess, usual: int | Size | None
) -> Size:
    size = given.size or usual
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
