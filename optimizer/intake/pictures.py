"""Decodes an image file to 8 bits a channel, the way up that a viewer shows it."""

import warnings
from collections.abc import Iterable, Iterator

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fusewright.optimizer.errors import LimitExceededError
from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.uploads import UserFile

# Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
_FIX = "Scale the pixels to the range of their format, or send preprocessed arrays in an .npz file."


def decode_images(files: Iterable[UserFile]) -> Iterator[tuple[UserFile, Image.Image]]:
    """A deep image does not say how many of its bits are in use, so the whole set must show it."""
    brightest: dict[int, tuple[float, UserFile]] = {}
    for file in files:
        image, has_16_bits = _opened(file)
        if image.mode.startswith(("I", "F")):
            # Pillow's own conversion clips deep pixels at 255, which leaves a white image.
            pixels = np.nan_to_num(np.asarray(image, np.float32))
            if (peak := pixels.max()) > 65535 or pixels.min() < 0:
                raise file.refusal(f"has pixels from {pixels.min():g} to {peak:g}. {_FIX}")
            is_fraction = image.mode == "F" and peak <= 1
            white = 65535 if has_16_bits or peak > 255 else 1 if is_fraction else 255
            image = Image.fromarray((pixels * 255 / white).round().astype(np.uint8))
        else:  # Of 16-bit colour, Pillow keeps the upper 8.
            image = image.convert("RGB")
            white, peak = 65535, 256 * int(np.asarray(image).max()) if has_16_bits else 0
        if peak > brightest.get(white, (0,))[0]:
            brightest[white] = peak, file
        yield file, image
    for white, (peak, file) in brightest.items():
        if white > 1 and peak < white / 4:
            raise file.refusal(
                f"is the brightest {white.bit_length()}-bit image, but nearly black: it uses only "
                f"{int(peak).bit_length()} of its bits. {_FIX}"
            )


def _opened(file: UserFile) -> tuple[Image.Image, bool]:
    with file.reading(), warnings.catch_warnings(action="ignore"), file.path.open("rb") as stream:
        try:
            image = Image.open(stream, formats=_FORMATS)
            limits.PIXELS.check(image.width * image.height, str(file))
            has_16_bits = image.format != "BMP" and ";16" in f"{image.mode} {image.tile[:1]}"
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
        except Image.DecompressionBombError:
            raise LimitExceededError(
                f"{file} is over the limit of {limits.PIXELS.most:,} pixels. {limits.PIXELS.fix}"
            ) from None
        except (UnidentifiedImageError, LookupError, SyntaxError, TypeError):
            raise file.damaged("it cannot be decoded as an image") from None
    return image, has_16_bits or (image.format, image.mode) == ("PPM", "I")
