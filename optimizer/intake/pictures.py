"""Decodes an image file to 8 bits a channel, the way up that a viewer shows it."""

import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from optimizer.errors import LimitExceededError
from optimizer.intake import limits
from optimizer.intake.uploads import UserFile

# Pillow hands some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")


def decode_image(file: UserFile) -> Image.Image:
    with file.reading(), warnings.catch_warnings(action="ignore"), file.path.open("rb") as stream:
        try:
            image: Image.Image = Image.open(stream, formats=_FORMATS)
            limits.PIXELS.check(image.width * image.height, str(file))
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
        except Image.DecompressionBombError:
            raise LimitExceededError(
                f"{file} is over the limit of {limits.PIXELS.most:,} pixels. {limits.PIXELS.fix}"
            ) from None
        except (UnidentifiedImageError, LookupError, SyntaxError, TypeError):
            raise file.damaged("it cannot be decoded as an image") from None
        return _in_eight_bits(image)


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep pixels at 255, which leaves a white image."""
    if not image.mode.startswith(("I", "F")):
        return image.convert("RGB")
    pixels = np.nan_to_num(np.asarray(image, np.float32))
    if image.mode == "F" and pixels.max() <= 1:
        pixels *= 255
    elif image.mode.startswith("I;16") or pixels.max() > 255:
        pixels /= 257
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))
