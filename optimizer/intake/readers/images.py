"""Images, prepared as the options or the model's files say. Pillow is loaded only for these."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.intake.image_labels import LABELS_FILE, SUFFIXES, label_images
from fusewright.optimizer.intake.kinds import Kind
from fusewright.optimizer.intake.reading import Piece, Reading
from fusewright.optimizer.intake.uploads import UserFile
from fusewright.optimizer.workload.model import InputSpec
from fusewright.optimizer.workload.origins import Photo


def select(files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
    if not any(file.kind is Kind.IMAGE for file in files):
        return []
    # A stray plot among tables or texts does not make them an image set.
    takes_images = any(spec.shape is None or len(spec.shape) >= 3 for spec in reading.inputs)
    if not takes_images and any(file.kind is Kind.TEXT for file in files):
        return []
    return [file for file in files if _is_image(file) or _is_label_list(file)]


def _is_image(file: UserFile) -> bool:
    """The name counts too: a damaged image must be refused, not passed over."""
    return file.kind is Kind.IMAGE or file.place.suffix.lower() in SUFFIXES


def _is_label_list(file: UserFile) -> bool:
    return file.kind is Kind.TEXT and bool(LABELS_FILE.fullmatch(file.place.name))


def read(files: list[UserFile], reading: Reading) -> Iterator[Piece]:
    from fusewright.optimizer.intake.pictures import decode_images
    from fusewright.optimizer.intake.preprocess import recipe_for

    mask = next((spec for spec in reading.inputs if spec.name == "pixel_mask"), None)
    others = [spec for spec in reading.inputs if spec is not mask]
    subject = reading.upload, "images, which feed one input"
    spec = others[0] if len(others) == 1 else reading.only_input(*subject)
    recipe = recipe_for(spec, reading)
    if reading.preprocess and not recipe.mean_and_std:
        reading.warn(f"the model takes {spec.dtype} pixels, so no mean or std was applied.")
    images = [file for file in files if _is_image(file)]
    indices, classes = label_images(images, list(filter(_is_label_list, files)), reading)
    photo = Photo(spec.name, recipe.restore)
    for number, (file, picture) in enumerate(decode_images(images)):
        labels = np.array([indices[number]]) if indices else None
        arrays = {spec.name: recipe.apply(picture)}
        if mask and mask is not spec:
            sizes = dict(zip(recipe.axes, arrays[spec.name].shape, strict=True))
            arrays[mask.name] = _whole_mask(mask, sizes["h"], sizes["w"])
        yield Piece(file.name, file, arrays, labels, classes, origins=[photo])


def _whole_mask(spec: InputSpec, height: int, width: int) -> NDArray[np.bool_]:
    """A single image has no padding. Some exports fix the mask's size, and scale it inside."""
    declared = (None, None, *(spec.shape or ()))[-2:]
    sides = (
        n if isinstance(n, int) else own for n, own in zip(declared, (height, width), strict=True)
    )
    return np.ones((1, *sides), np.bool_)
