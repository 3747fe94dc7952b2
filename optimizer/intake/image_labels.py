"""Class indices for images, from a labels file or from the folders that they lie in."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import PurePosixPath

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.json_text import is_json, json_document
from fusewright.optimizer.intake.numbers import class_index_in
from fusewright.optimizer.intake.reading import LABEL_TITLES, Classes, Reading
from fusewright.optimizer.intake.tables import Table, find_table, plain_title
from fusewright.optimizer.intake.text import lines_of
from fusewright.optimizer.intake.uploads import UserFile, listed

LABELS_FILE = re.compile(r"(?i)(labels?|classes|synsets?)\.(csv|tsv|txt|json)")
SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif")
_KEY_TITLES = ("file", "filename", "image", "imageid", "path", "name", "id")
_CLASS_TITLES = (*LABEL_TITLES, "category", "categoryid", "y", "classname", "labelname")
_TITLES = (*_KEY_TITLES, *_CLASS_TITLES, "classes", "names")
_SPLITS = {"train", "val", "valid", "validation", "test", "calibration", "evaluation", "images"}
_LAYOUT = "Write each line as an image's name and its class index."
_PAIR = re.compile(r"(\d+)[.:)]?[\s,;:=]+(.+)|(.*[^\s,;:])[\s,;:]+(\S+)")

# macOS spells an accent in a file's name as a character of its own.
_composed = partial(unicodedata.normalize, "NFC")
_Pairs = list[tuple[str, str]]


def label_images(
    images: Sequence[UserFile], lists: Sequence[UserFile], reading: Reading
) -> tuple[list[int], Classes | None]:
    """An index for each, or for none. `lists` pair images with classes, or number the classes."""
    folders = [_composed(image.place.parent.name) for image in images]
    names: list[str] = []
    class_lists = []
    for file in lists:
        lines, pairs = _lines_and_pairs(file, folders, reading)
        labels = _paired_with_images(pairs, images, file) or _in_order(lines, images, file)
        if names and labels and labels != names:
            raise file.refusal("labels the images otherwise than another list does. Keep one.")
        names = labels or names
        class_lists += [] if labels else [(file, lines, pairs)]
    is_labelled = bool(names) or (len(set(folders) - _SPLITS - {""}) > 1 and all(folders))
    names = names or folders
    for file, lines, pairs in class_lists:
        if labelling := _looked_up(names, lines, pairs, file):
            return labelling
    indices = [index for index in map(class_index_in, names) if index is not None]
    if is_labelled and len(indices) == len(names):
        return indices, None
    for file, lines, pairs in class_lists:
        missing = listed(sorted(set(names).difference(lines, *pairs) or set(names)))
        lacks = f"lacks the class {missing}. List every class, one a line, in the model's order."
        fix = f"and {lacks}" if is_labelled else f"nor their folders. {_LAYOUT}"
        raise file.refusal(f"names none of the images, such as '{images[0].name}', {fix}")
    position = {name: index for index, name in enumerate(sorted(set(names)))}
    return [position[name] for name in names if is_labelled], Classes(len(position), False)


def _looked_up(
    names: list[str], lines: list[str], pairs: _Pairs, file: UserFile
) -> tuple[list[int], Classes | None] | None:
    """By each name's place in the list, or by the index on either side of it."""
    in_order = [(line, str(index)) for index, line in enumerate(lines)]
    listings = [
        {(name, index) for name, cell in listing if (index := class_index_in(cell)) is not None}
        for listing in (in_order, pairs, [(name, index) for index, name in pairs])
    ]
    wanted = set(names)
    if not (fitting := [listing for listing in listings if wanted <= dict(listing).keys()]):
        return None
    index_of, indices = dict(fitting[0]), [index for _, index in fitting[0]]
    if len({pair for listing in fitting for pair in listing if pair[0] in wanted}) > len(wanted):
        raise file.refusal("gives a class more than one index. List each name once.")
    # A list that counts from 1 may or may not leave class 0 to the background.
    is_counted = fitting[0] is listings[0] or min(indices) == 1
    return [index_of[n] for n in names], Classes(max(indices) + 1, True) if is_counted else None


def _lines_and_pairs(
    file: UserFile, folders: list[str], reading: Reading
) -> tuple[list[str], _Pairs]:
    """The file as a plain list, and as two columns. Either is empty where it cannot be that."""
    if is_json(file):
        document = json_document(file)
        if isinstance(document, list):
            return [_composed(str(item)) for item in document], []
        if not isinstance(document, dict):
            raise file.refusal('holds no labels. Write them as {"cat.jpg": 281}.')
        return [], [(_composed(key), _composed(str(value))) for key, value in document.items()]
    if file.place.suffix.lower() == ".txt":
        lines = [_composed(line.strip()) for line in lines_of(file) if line.strip()]
    elif (table := find_table(file, _TITLES)).width > 1:
        return [], _columns(table, reading)
    else:
        lines = [*table.header, *(_composed(cells[0]) for _, cells in table.rows())]
    if lines and plain_title(lines[0]) in _TITLES and lines[0] not in folders:
        del lines[0]
    # ImageNet's list has a description after each folder name.
    names = [re.sub(r"^(n\d{8})\b.*", r"\1", line) for line in lines]
    return names, [(m[1] or m[3], m[2] or m[4]) for m in map(_PAIR.fullmatch, lines) if m]


def _columns(table: Table, reading: Reading) -> _Pairs:
    """The one that names images or classes, and the one that the header calls their label."""
    rows = [list(map(_composed, cells)) for _, cells in table.rows()]
    named = (n for row in rows[-1:] for n, c in enumerate(row) if c.lower().endswith(SUFFIXES))
    label = table.column(_CLASS_TITLES)
    key = next(n for n in (*named, table.column(_KEY_TITLES), 0, 1) if n not in (None, label)) or 0
    if label is None:
        label, *more = others = [column for column in range(table.width) if column != key]
        titles = listed(map(table.title, others))
        if more:
            raise table.file.refusal(f"could have its labels in {titles}. Name one column 'label'.")
        if table.header:
            reading.warn(f"took the labels from the column {titles}.")
    return [(row[key], row[label]) for row in rows]


def _paired_with_images(pairs: _Pairs, images: Sequence[UserFile], file: UserFile) -> list[str]:
    """By the longest end of its path, with its suffix or else without: lists start anywhere."""
    is_table_of_labels = re.fullmatch(r"(?i)labels?\.[ct]sv", file.place.name)
    has_stems = is_table_of_labels or not all(key.isdecimal() for key, _ in pairs)
    entries_by: dict[tuple[bool, tuple[str, ...]], list[int]] = defaultdict(list)
    for entry, (path, _) in enumerate(pairs):
        for start, tail in enumerate(_tails(path.replace("\\", "/"))):
            entries_by[start == 0, tail].append(entry)
    labels, missing = [], []
    folder_of: dict[int, PurePosixPath] = {}
    for image in images:
        paths = (image.name, str(image.place.with_suffix("")))[: 2 if has_stems else 1]
        keys = ((whole, t) for p in paths for t in _tails(_composed(p)) for whole in (True, False))
        entries = next((entries_by[key] for key in keys if key in entries_by), [])
        folder = image.place.parent
        found = {pairs[entry][1] for entry in entries} - {""}
        if len(found) > 1 or any(folder_of.setdefault(n, folder) != folder for n in entries):
            raise file.refusal(
                f"does not say which label belongs to '{image.name}', whose name is not unique. "
                "List every image once, by its whole path in the archive."
            )
        labels += list(found)
        missing += [] if found else [image.name]
    if labels and missing:
        raise file.refusal(f"has no label for {listed(missing)}. Label every image.")
    return labels


def _tails(path: str) -> list[tuple[str, ...]]:
    parts = PurePosixPath(path).parts[-limits.NESTING.most - 1 :]
    return [parts[start:] for start in range(len(parts))]


def _in_order(lines: list[str], images: Sequence[UserFile], file: UserFile) -> list[str]:
    """An index a line for each image, as opposed to classes that are called by numbers."""
    folders = {image.place.parent.name for image in images}
    if not (lines and "label" in file.place.stem.lower() and all(map(str.isdecimal, lines))):
        return []
    if len(set(lines)) == len(lines) and folders <= set(lines):
        return []
    if len(lines) != len(images):
        raise file.refusal(f"has {len(lines)} labels for {len(images)} images. {_LAYOUT}")
    if any(one.name > other.name for one, other in pairwise(images)):
        raise file.refusal(f"does not say whether image 10 comes before or after 2. {_LAYOUT}")
    return lines
