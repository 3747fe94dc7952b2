"""Pictures and sound as small data URLs, in formats that every browser opens."""

import base64
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.report.examples import Picture, Sound

_LONGEST_SIDE, _JPEG_QUALITY = 384, 70
# MP3 knows only a few rates. At these, a level of 1 is 8 kbit/s and one of 0 is 160.
_SPEECH_RATE, _FULL_RATE = 16_000, 24_000
_LEVELS = {_SPEECH_RATE: 0.89, _FULL_RATE: 0.78}
_OPACITY = 150


def picture(pixels: NDArray[np.uint8], *, is_rescaled: bool) -> Picture:
    """Of (height, width, channels), in RGB or grey."""
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    image.save(file := BytesIO(), "JPEG", quality=_JPEG_QUALITY, optimize=True)
    url = _url("image/jpeg", file)
    return Picture(url=url, width=image.width, height=image.height, is_rescaled=is_rescaled)


def overlay(indices: NDArray[Any], colours: Sequence[str], opacity: int = _OPACITY) -> str:
    """Index 0 is transparent, and the others have these colours."""
    from PIL import Image

    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(bytes(3) + b"".join(bytes.fromhex(each[1:]) for each in colours))
    image.save(file := BytesIO(), "PNG", transparency=bytes([0, *[opacity] * len(colours)]))
    return _url("image/png", file)


def sound(start: NDArray[Any], rate: int, seconds: float) -> Sound:
    """`start` is what was kept of a sound that lasts so many `seconds`."""
    import soundfile
    import soxr

    target = _SPEECH_RATE if rate <= _SPEECH_RATE else _FULL_RATE
    values = np.nan_to_num(start.astype(np.float32)).clip(-1, 1)
    # The encoder writes no file for no sound.
    values = np.append(soxr.resample(values, rate, target), np.float32(0))
    settings = {"compression_level": _LEVELS[target], "bitrate_mode": "CONSTANT"}
    soundfile.write(file := BytesIO(), values, target, format="MP3", **settings)
    return Sound(url=_url("audio/mpeg", file), seconds=seconds, kept_seconds=start.size / rate)


def _url(media_type: str, file: BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
