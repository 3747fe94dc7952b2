"""Class indices for images, from a labels file or from the folders that they lie in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from optimizer.intake.json_text import is_json, json_values
from optimizer.intake.reading import LABEL_TITLES
from optimizer.intake.tables import find_table, plain_title
from optimizer.intake.text import lines_of
from optimizer.intake.uploads import UserFile, listed

LABELS_FILE = re.compile(r"(?i)(labels?|classes|synsets?)\.(csv|tsv|txt|json)")
_FILE_TITLES = ("file", "filename", "image", "path", "name", "id")
_SPLITS = {"train", "val", "valid", "validation", "test", "calibration", "evaluation", "images"}


@dataclass(frozen=True)
class Labelling:
    indices: list[int]
    classes: int | None = None
    """Where indices come from sorting names: how many classes the model must have."""


def label_images(images: Sequence[UserFile], lists: Sequence[UserFile]) -> Labelling | None:
    """`lists` pair images with classes, or name the classes in the model's order."""
    classes: list[str] | None = None
    folders = [image.place.parent.name for image in images]
    names = folders if len(set(folders) - _SPLITS - {""}) > 1 and all(folders) else None
    is_paired = False
    for file in lists:
        pairs = _pairs(file)
        if paired := _paired_with_images(pairs, images, file):
            names, is_paired = paired, True
        elif (classes := _class_names(file, pairs)) and all(map(_is_index, classes)):
            if len(classes) != len(images):
                raise file.refusal(
                    f"has the wrong number of labels: expected {len(images)}, found "
                    f"{len(classes)}. Write each line as an image's name and its class index."
                )
            names, classes, is_paired = classes, None, True
    if classes and not is_paired and all(folder in classes for folder in folders):
        names = folders
    if names is None:
        if lists:
            raise lists[0].refusal(
                f"names none of the images, such as '{images[0].name}', nor their folders. "
                "Write each line as an image's name and its class index."
            )
        return None
    return _indexed(names, classes, lists)


def _indexed(names: list[str], classes: list[str] | None, lists: Sequence[UserFile]) -> Labelling:
    if classes and set(names) <= set(classes):
        position = {name: index for index, name in reversed(list(enumerate(classes)))}
        return Labelling([position[name] for name in names])
    if all(map(_is_index, names)):
        return Labelling([int(name) for name in names])
    if classes:
        raise lists[-1].refusal(
            f"lacks the class {listed(sorted(set(names) - set(classes)))}. "
            "List every class, one a line, in the model's order."
        )
    position = {name: index for index, name in enumerate(sorted(set(names)))}
    return Labelling([position[name] for name in names], len(position))


def _is_index(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _pairs(file: UserFile) -> list[tuple[str, str]]:
    if is_json(file):
        document = next(json_values(file), (0, None))[1]
        if not isinstance(document, dict | list):
            raise file.refusal('holds no labels. Write them as {"cat.jpg": 281}.')
        items = document.items() if isinstance(document, dict) else enumerate(document)
        return [(str(key), str(value)) for key, value in items]
    if file.place.suffix.lower() == ".txt":
        rows = (re.fullmatch(r"(.*[^\s,;])[\s,;]+(\S+)", line.strip()) for line in lines_of(file))
        return [(row[1], row[2]) for row in rows if row]
    table = find_table(file, (*_FILE_TITLES, *LABEL_TITLES))
    titles = [plain_title(title) for title in table.header or ()]
    key = next((titles.index(title) for title in _FILE_TITLES if title in titles), 0)
    label = next((titles.index(title) for title in LABEL_TITLES if title in titles), -1)
    return [(cells[key], cells[label]) for _, cells in table.rows()]


def _paired_with_images(
    pairs: list[tuple[str, str]], images: Sequence[UserFile], file: UserFile
) -> list[str] | None:
    """An image is known by the longest tail of its path that is listed, or else by its stem."""
    label_of = {str(PurePosixPath(key.replace("\\", "/"))): label for key, label in pairs}
    for key, label in pairs:
        label_of.setdefault(re.split(r"[/\\]", key)[-1], label)
    has_stems = file.place.suffix.lower() in (".csv", ".tsv") or not all(map(_is_index, label_of))
    found = {}
    for image in images:
        parts = image.place.parts
        keys = ["/".join(parts[start:]) for start in range(len(parts))]
        keys += [image.place.stem] if has_stems else []
        found[image.name] = next((label_of[key] for key in keys if key in label_of), None)
    labels = [label for label in found.values() if label]
    if labels and len(labels) < len(images):
        missing = (name for name, label in found.items() if not label)
        raise file.refusal(f"has no label for {listed(missing)}. Label every image.")
    return labels or None


def _class_names(file: UserFile, pairs: list[tuple[str, str]]) -> list[str]:
    if is_json(file):
        by_index = dict(pairs)
        return [by_index[str(n)] for n in range(len(pairs)) if str(n) in by_index]
    lines = [line.strip() for line in lines_of(file) if line.strip()]
    # ImageNet's list has a description after each folder name.
    return [match[0] if (match := re.match(r"n\d{8}\b", line)) else line for line in lines]
