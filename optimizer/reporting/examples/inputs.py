"""Shows a sample: from what it was before it became tensors, or else from those."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.measure.views import Row
from fusewright.optimizer.reporting.examples.vocabulary import Vocabulary, one_line
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.workload.decoder import Role
from fusewright.optimizer.workload.origins import Photo, Recording, Writing
from fusewright.optimizer.workload.samples import Sample, every_feed_of

_SHORTEST_SIDE = 16
# Between neighbouring pixels. Photographs have 0.9 and more, and noise has none.
_LEAST_CORRELATION = 0.6
_SPECTRUM = re.compile("(?i)feat|mel|spec|fbank|mfcc|audio")


class Seen(NamedTuple):
    pixels: NDArray[np.uint8]
    """(height, width, channels), at the size that the model takes."""
    is_rescaled: bool


def image_of(sample: Sample, row: Row) -> Seen | None:
    if not sample.origins:
        found = (_plain_images(*each) for each in sample.load().items())
        images = next((each for each in found if each is not None), None)
        return None if images is None else _rescaled(images[place_of(row, len(images))])
    if not isinstance(photo := sample.origins[0], Photo):
        return None
    images = photo.restore(sample.load()[photo.input])
    return Seen(images[place_of(row, len(images))], is_rescaled=False)


def recording_of(sample: Sample, row: Row) -> Recording | None:
    origin = sample.origins[place_of(row, len(sample.origins))] if sample.origins else None
    return origin if isinstance(origin, Recording) else None


def texts_by_row(sample: Sample, vocabulary: Vocabulary) -> list[list[str]]:
    """A text or a pair for each row of all of its calls. Nothing where the sample is no text."""
    if written := [each.texts for each in sample.origins if isinstance(each, Writing)]:
        if all(written):
            return [[*map(one_line, texts)] for texts in written]
    elif sample.origins:
        return []
    rows = (row for feed in every_feed_of([sample]) for row in _spelled(feed, sample, vocabulary))
    return [[one_line(row)] for row in rows]


def place_of(row: Row, rows: int) -> int:
    """Among the input's rows. An output may have several for each, as one for every token."""
    return row.at * rows // row.of


def _spelled(feed: Feed, sample: Sample, vocabulary: Vocabulary) -> Iterator[str]:
    by_role = {Role.of(name): np.atleast_2d(array) for name, array in feed.items()}
    tokens = by_role.get(Role.TOKENS)
    if tokens is not None and tokens.ndim == 2 and tokens.dtype.kind in "iu":
        if spell := vocabulary.speller(sample):
            mask = by_role.get(Role.MASK, tokens[:0])
            mask = mask if mask.shape == tokens.shape else np.ones_like(tokens)
            yield from (spell(row[real != 0]) for row, real in zip(tokens, mask, strict=True))
    elif len(feed) == 1 and (strings := next(iter(feed.values()))).dtype.kind == "O":
        yield from map(str, strings.ravel())


def _plain_images(name: str, array: NDArray[Any]) -> NDArray[Any] | None:
    """As (rows, height, width, channels), if it has a picture's shape."""
    if array.dtype.kind not in "uif" or array.ndim not in (3, 4) or _SPECTRUM.search(name):
        return None
    batch = array if array.ndim == 4 else array[None]
    for images in (np.moveaxis(batch, 1, -1), batch):
        rows, height, width, channels = images.shape
        # One long plane may as well be a spectrogram, or a sequence of vectors.
        is_grey = channels == 1 and array.ndim == 4 and max(height, width) <= 2 * min(height, width)
        if rows and min(height, width) >= _SHORTEST_SIDE and (channels == 3 or is_grey):
            return images
    return None


@np.errstate(all="ignore")
def _rescaled(image: NDArray[Any]) -> Seen | None:
    """From black to white. None unless its neighbouring values are alike, both ways."""
    values = image.astype(np.float32)
    centred = values - values.mean(axis=(0, 1))
    alike = min((centred[1:] * centred[:-1]).mean(), (centred[:, 1:] * centred[:, :-1]).mean())
    if not alike > _LEAST_CORRELATION * centred.var():
        return None
    scaled = (values - values.min()) * (255 / np.ptp(values))
    return Seen(scaled.round().astype(np.uint8), is_rescaled=True)
