"""Images, prepared as the option `preprocess` says. Pillow is loaded only for these."""

from collections.abc import Iterator, Sequence

import numpy as np

from fusewright.optimizer.intake.image_labels import LABELS_FILE, SUFFIXES, label_images
from fusewright.optimizer.intake.kinds import Kind
from fusewright.optimizer.intake.reading import Piece, Reading
from fusewright.optimizer.intake.uploads import UserFile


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

    spec = reading.only_input(reading.upload, "images, which feed one input")
    recipe = recipe_for(spec, reading.preprocess)
    if reading.preprocess and not recipe.mean_and_std:
        reading.warn(f"the model takes {spec.dtype} pixels, so no mean or std was applied.")
    images = [file for file in files if _is_image(file)]
    indices, classes = label_images(images, list(filter(_is_label_list, files)), reading)
    for number, (file, picture) in enumerate(decode_images(images)):
        labels = np.array([indices[number]]) if indices else None
        yield Piece(file.name, file, {spec.name: recipe.apply(picture)}, labels, classes)
