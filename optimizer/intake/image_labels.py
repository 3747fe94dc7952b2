"""Class indices for images, from a labels file or from the folders that they lie in."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from optimizer.intake import limits
from optimizer.intake.json_text import is_json, json_values
from optimizer.intake.reading import LABEL_TITLES
from optimizer.intake.tables import find_table, plain_title
from optimizer.intake.text import lines_of
from optimizer.intake.uploads import UserFile, listed

LABELS_FILE = re.compile(r"(?i)(labels?|classes|synsets?)\.(csv|tsv|txt|json)")
_FILE_TITLES = ("file", "filename", "image", "path", "name", "id")
_SPLITS = {"train", "val", "valid", "validation", "test", "calibration", "evaluation", "images"}
_LAYOUT = "Write each line as an image's name and its class index."

_Parts = tuple[str, ...]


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
        paired = _paired_with_images(pairs, images, file) or _paired_with_folders(pairs, folders)
        if paired:
            names, is_paired = paired, True
        elif _label_images_in_order(lines := _class_names(file, pairs), file, folders):
            if len(lines) != len(images):
                raise file.refusal(
                    f"has the wrong number of labels: expected {len(images)}, found "
                    f"{len(lines)}. {_LAYOUT}"
                )
            names, is_paired = lines, True
        else:
            classes = lines or classes
    if classes and not is_paired and all(folder in classes for folder in folders):
        names = folders
    if lists and not (names and (is_paired or classes)):
        raise lists[0].refusal(
            f"names none of the images, such as '{images[0].name}', nor their folders. {_LAYOUT}"
        )
    return None if names is None else _indexed(names, classes, lists)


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
    has_stems = file.place.suffix.lower() in (".csv", ".tsv") or not _are_numbered(pairs)
    listing = _Listing([key for key, _ in pairs], has_stems)
    labels: list[str] = []
    missing = []
    folder_of: dict[int, PurePosixPath] = {}
    for image in images:
        entries, folder = listing.entries_for(image.place), image.place.parent
        found = {pairs[entry][1] for entry in entries} - {""}
        if len(found) > 1 or any(folder_of.setdefault(n, folder) != folder for n in entries):
            raise file.refusal(
                f"does not say which label belongs to '{image.name}', whose name is not unique. "
                "List every image once, by its whole path in the archive."
            )
        labels += found
        missing += [] if found else [image.name]
    if labels and missing:
        raise file.refusal(f"has no label for {listed(missing)}. Label every image.")
    return labels or None


class _Listing:
    """The paths in a labels file, which may start above or below the archive's top."""

    def __init__(self, paths: list[str], has_stems: bool) -> None:
        self._has_stems = has_stems
        self._whole: dict[_Parts, list[int]] = {}
        self._ending_in: dict[_Parts, list[int]] = {}
        for entry, path in enumerate(paths):
            place = PurePosixPath(path.replace("\\", "/"))
            self._whole.setdefault(place.parts, []).append(entry)
            for tail in _tails(place):
                self._ending_in.setdefault(tail, []).append(entry)

    def entries_for(self, image: PurePosixPath) -> list[int]:
        """Those that share the longest tail with its path, with its suffix or else without."""
        tails = _tails(image) + (_tails(image.with_suffix("")) if self._has_stems else [])
        matches = (self._whole.get(tail) or self._ending_in.get(tail) for tail in tails)
        return next(filter(None, matches), [])


def _tails(place: PurePosixPath) -> list[_Parts]:
    parts = place.parts[-limits.NESTING.most - 1 :]
    return [parts[start:] for start in range(len(parts))]


def _paired_with_folders(pairs: list[tuple[str, str]], folders: list[str]) -> list[str] | None:
    """A class index for each folder, as in torchvision's `class_to_idx`."""
    index_of = {name: index for name, index in pairs if _is_index(index)}
    if _are_numbered(pairs) or not set(folders) <= set(index_of):
        return None
    return [index_of[folder] for folder in folders]


def _are_numbered(pairs: list[tuple[str, str]]) -> bool:
    return all(_is_index(key) for key, _ in pairs)


def _label_images_in_order(lines: list[str], file: UserFile, folders: list[str]) -> bool:
    """As opposed to naming classes that are called by numbers, such as digits."""
    names_the_folders = len(set(lines)) == len(lines) and set(folders) <= set(lines)
    is_of_labels = file.place.stem.lower().startswith("label")
    return is_of_labels and bool(lines) and all(map(_is_index, lines)) and not names_the_folders


def _class_names(file: UserFile, pairs: list[tuple[str, str]]) -> list[str]:
    if is_json(file):
        by_index = dict(pairs)
        return [by_index[str(n)] for n in range(len(pairs)) if str(n) in by_index]
    lines = [line.strip() for line in lines_of(file) if line.strip()]
    # ImageNet's list has a description after each folder name.
    return [match[0] if (match := re.match(r"n\d{8}\b", line)) else line for line in lines]
