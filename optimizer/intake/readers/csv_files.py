"""CSV and TSV for tabular models: a row is a sample, and columns feed inputs by name or order."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, pairwise

import numpy as np

from fusewright.optimizer.intake import limits, tables
from fusewright.optimizer.intake.numbers import (
    class_index_in,
    is_missing,
    is_number,
    number_in,
    proven_mark,
)
from fusewright.optimizer.intake.reading import LABEL_TITLES, TEXT_TITLES, Piece, Reading
from fusewright.optimizer.intake.tables import Table, plain_title
from fusewright.optimizer.intake.text import text_files
from fusewright.optimizer.intake.uploads import UserFile, listed, natural_order
from fusewright.optimizer.workload import shapes
from fusewright.optimizer.workload.model import InputSpec

_TOTAL = re.compile(r"(?i)(grand |sub)?(total|sum)s?:?")
_ENDS_IN_ID = re.compile(r".*([\W_](?i:id|index)|[a-z]I[dD])")


def select(files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
    return text_files(files, *tables.SUFFIXES)


def read(files: list[UserFile], reading: Reading) -> Iterator[Piece]:
    delimiters = tables.DELIMITERS + ("" if reading.takes_one_string else " ")
    known = (*reading.names, *LABEL_TITLES, *TEXT_TITLES)
    found = [tables.find_table(file, known, delimiters) for file in files]
    limits.SAMPLES.check_count(chain.from_iterable(map(Table.records, found)), str(reading.upload))
    return chain.from_iterable(_read_table(table, reading) for table in found)


def _read_table(table: Table, reading: Reading) -> Iterator[Piece]:
    if not table.header and _could_be_header(*table.opening):
        raise table.file.refusal(
            f"starts with a row that could be a header or a sample: {listed(table.opening[0])}. "
            "Start it with a header of words, such as x_0, x_1."
        )
    table.warn_of_guesses(reading.warn)
    label = table.column(t for t in LABEL_TITLES if t not in map(plain_title, reading.names))
    columns = _by_name(table, reading) or _by_order(table, label, reading)
    marks: dict[int, set[str]] = {n: set() for group in columns.values() for n in group}
    unused = [table.title(n) for n in range(table.width) if n not in (label, *marks)]
    if any(unused):
        reading.warn(f"ignored the column {listed(filter(None, unused))}.")
    starts_with_text = any(s.dtype.kind == "O" and 0 in columns[s.name] for s in reading.inputs)

    def is_data(cells: list[str]) -> bool:
        if is_total := not starts_with_text and _TOTAL.fullmatch(cells[0]):
            reading.warn(f"left out the rows that start with '{cells[0]}'.")
        return not is_total and (table.width == 1 or cells[0][:1] != "#" or any(cells[1:]))

    for _, row in table.rows(is_data):
        for column, proven in marks.items():
            proven.update(proven_mark(row[column]) or "")
        if label is not None and class_index_in(row[label]) is None:
            reading.warn(f"ignored the column '{table.title(label)}': it holds no class indices.")
            label = None
    anywhere = set().union(*marks.values())
    for line, row in table.rows(is_data):
        arrays = {}
        for spec in reading.inputs:
            is_text, shape = spec.dtype.kind == "O", _row_shape(spec)
            values = [
                row[n] if is_text else _number(row[n], marks[n] or anywhere, table, line, n)
                for n in columns[spec.name]
            ]
            arrays[spec.name] = np.reshape(values, -1 if len(spec.shape or ()) == 1 else shape)
        labels = None if label is None else np.array([class_index_in(row[label])])
        yield Piece(f"{table.file.name} line {line}", table.file, arrays, labels)


def _could_be_header(first: list[str], *rest: list[str]) -> bool:
    """Whether its numbers are in order and unlike any other row's, as years or wavelengths are."""

    def traits(cells: list[str]) -> list[bool]:
        values = [n for cell in cells if (n := number_in(cell.replace(",", "."), ".")) is not None]
        steps = {round(after - before, 9) for before, after in pairwise(values)}
        is_whole = all(isinstance(n, int) for n in values) and (len(values) > 2 or len(cells) == 1)
        are_years = len(values) > (len(cells) > 1) and all(n in range(1900, 2100) for n in values)
        is_even = len(values) > 2 and len(steps) == 1
        return [min(steps, default=1) > 0 or max(steps) < 0, is_whole, are_years, is_even]

    in_order, *others = zip(*map(traits, (first, *rest)), strict=True)
    return bool(rest) and in_order[0] and any(own and not any(below) for own, *below in others)


def _row_shape(spec: InputSpec) -> tuple[int, ...]:
    """One row's shape, with -1 on the first axis that takes any size."""
    declared = (1, None) if spec.shape is None else spec.shape
    is_vector = len(declared) == 1 and isinstance(declared[0], int)
    batch = None if is_vector else shapes.batch_axis(spec)
    shape = [1 if axis == batch else size for axis, size in enumerate(declared)]
    free = next((axis for axis, size in enumerate(shape) if not isinstance(size, int)), None)
    return tuple(s if isinstance(s, int) else -1 if a == free else 1 for a, s in enumerate(shape))


def _takes(spec: InputSpec, count: int) -> bool:
    size = math.prod(_row_shape(spec))
    is_batch_of_cells = count == 1 and len(spec.shape or ()) == 1
    return count > 0 and (count == size or is_batch_of_cells or (size < 0 and count % size == 0))


def _by_name(table: Table, reading: Reading) -> dict[str, list[int]] | None:
    """A column for each input, or for a wide input `name_0`, `name_1` and so on."""
    columns, titles = {}, table.titles
    for spec in reading.inputs:
        name = plain_title(spec.name)
        found = [n for n, title in enumerate(table.header) if title == spec.name]
        found = found or [n for n, title in enumerate(titles) if title == name]
        if not _takes(spec, len(found)) or math.prod(_row_shape(spec)) < 0:
            numbered = {t for t in titles if re.fullmatch(rf"{re.escape(name)}\d{{1,9}}", t)}
            found = [table.column([t]) or 0 for t in sorted(numbered, key=natural_order)] or found
        if not _takes(spec, len(found)):
            return None
        columns[spec.name] = found
    if (order := list(chain.from_iterable(columns.values()))) != sorted(order):
        reading.warn("its columns are in another order than the model's inputs, and went by name.")
    return columns


def _by_order(table: Table, label: int | None, reading: Reading) -> dict[str, list[int]]:
    columns = [column for column in range(table.width) if column != label]
    widths = [math.prod(_row_shape(spec)) for spec in reading.inputs]
    if len(reading.inputs) == 1:
        (spec,) = reading.inputs
        if _takes(spec, len(columns := _features(table, columns, spec))):
            if (titles := list(map(table.title, columns))) != sorted(titles, key=natural_order):
                reading.warn(f"fed {listed(titles)} to '{spec.name}' in the file's order.")
            return {spec.name: columns}
    elif not table.header and min(widths, default=0) > 0 and sum(widths) == len(columns):
        rest = iter(columns)
        return {name: list(islice(rest, n)) for name, n in zip(reading.names, widths, strict=True)}
    missing = [name for name in reading.names if plain_title(name) not in table.titles]
    others = [table.title(n) for n in range(table.width) if n not in columns]
    beside = f" beside the id, label or text in {listed(others)}" if others else ""
    suffix = table.file.place.suffix
    misnamed = f"is text, no {suffix} file, and " if suffix in (".npz", ".npy", ".zip") else ""
    raise table.file.refusal(
        f"{misnamed}has no fitting column for the input {listed(missing or reading.names)}: "
        f"expected {sum(map(abs, widths))} columns for {shapes.signature(reading.inputs)}, found "
        f"{len(columns)} ({listed(map(table.title, columns), 20)}){beside}. Name each after its "
        "input (`name_0`, `name_1` for a wide one), and any class indices 'labels'."
    )


def _features(table: Table, columns: list[int], spec: InputSpec) -> list[int]:
    """Without what identifies a row, and without text where there are too many."""
    cells = [[row[n] for row in table.opening if n < len(row)] for n in range(table.width)]

    def is_feature(column: int, title: str) -> bool:
        if _ENDS_IN_ID.fullmatch(title) and spec.dtype.kind not in "iu":
            values = cells[column]
            return len(set(values)) < len(values) or any(map(proven_mark, values))
        is_target = title.lower() == "y" and "x" not in table.titles and 0 < column == columns[-1]
        return not (is_target or tables.ROW_NUMBER.fullmatch(plain_title(title) or "?" * column))

    columns = [n for n in columns if not table.header or is_feature(n, table.header[n])]
    if _takes(spec, len(columns)):
        return columns
    if spec.dtype.kind == "O":
        return columns if (text := table.column(TEXT_TITLES)) is None else [text]
    return [column for column in columns if any(map(is_number, cells[column]))]


def _number(cell: str, marks: set[str], table: Table, line: int, column: int) -> int | float:
    """`marks` are the decimal marks that its column, or else the table, is proven to use."""
    if len(marks) != 1:
        # Nothing settles it: 1.234 is what it seems, but 1,234 could be either.
        marks = {".", ","} if marks or "," in cell else {"."}
    values = {value for mark in marks if (value := number_in(cell, mark)) is not None}
    if len(values) == 1:
        return values.pop()
    if values:
        problem = "which reads two ways. Save numbers without thousands separators, as 1234.5"
    elif is_missing(cell):
        problem = "a missing value (NaN). Fill it in, or remove the row"
    else:
        problem = "which is not a number. Save plain numbers, without units"
    title = f"'{table.header[column]}'" if table.header else column + 1
    raise table.file.refusal(f"holds '{cell:.60}' on line {line} in column {title}, {problem}.")
