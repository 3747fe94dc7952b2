"""CSV and TSV for tabular models: a row is a sample, and columns feed inputs by name or order."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from optimizer.intake import shapes
from optimizer.intake.numbers import class_index_in, is_missing, is_number, number_in, proven_mark
from optimizer.intake.reading import LABEL_TITLES, TEXT_TITLES, Piece, Reader, Reading
from optimizer.intake.tables import Table, find_table, plain_title
from optimizer.intake.text import text_files
from optimizer.intake.types import InputSpec
from optimizer.intake.uploads import UserFile, listed

# Titles of columns that are no features, where a table has more columns than the model takes.
_ROW_NUMBER = re.compile(r"(unnamed0)?")
_IDENTIFIER = re.compile(r"id|index|idx|row|y")


@dataclass
class _Column:
    """What one pass over the table shows of a column."""

    marks: set[str] = field(default_factory=set)
    has_numbers: bool = False
    is_class_index: bool = True


def _select(files: Sequence[UserFile], reading: Reading) -> list[UserFile]:
    return text_files(files, ".csv", ".tsv", ".tab")


def _read(files: list[UserFile], reading: Reading) -> Iterator[Piece]:
    for file in files:
        table = find_table(file, (*reading.names, *LABEL_TITLES, *TEXT_TITLES))
        survey = _survey(table)
        label = _label_column(table, reading)
        columns = _by_name(table, reading) or _by_order(table, survey, label, reading)
        used = {label, *(column for group in columns.values() for column in group)}
        titles = table.header or [f"number {n + 1}" for n in range(table.width)]
        if unused := [title for n, title in enumerate(titles) if n not in used and title]:
            reading.warn(f"ignored the column {listed(unused)}.")
        if label is not None and not survey[label].is_class_index:
            reading.warn(f"ignored the column {table.title(label)}, which holds no class indices.")
            label = None
        cells = _Cells(table, survey, used)
        for line, row in table.rows():
            arrays = {s.name: cells.array(s, columns[s.name], row, line) for s in reading.inputs}
            labels = None if label is None else np.array([class_index_in(row[label])])
            yield Piece(f"{file.name} line {line}", file, arrays, labels)


def _survey(table: Table) -> list[_Column]:
    columns = [_Column() for _ in range(table.width)]
    for _, row in table.rows():
        for column, cell in zip(columns, row, strict=True):
            if mark := proven_mark(cell):
                column.marks.add(mark)
            column.has_numbers = column.has_numbers or is_number(cell)
            if column.is_class_index:
                column.is_class_index = class_index_in(cell) is not None
    return columns


def _label_column(table: Table, reading: Reading) -> int | None:
    titles = [plain_title(title) for title in table.header or ()]
    inputs = {plain_title(name) for name in reading.names}
    return next((titles.index(t) for t in LABEL_TITLES if t in titles and t not in inputs), None)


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
    header = table.header or []
    titles = [plain_title(title) for title in header]
    columns = {}
    for spec in reading.inputs:
        name = plain_title(spec.name)
        found = [n for n, title in enumerate(header) if title == spec.name]
        found = found or [n for n, title in enumerate(titles) if title == name]
        if not _takes(spec, len(found)) or math.prod(_row_shape(spec)) < 0:
            pattern = re.compile(rf"{re.escape(name)}\d{{1,9}}")
            numbered = [n for n, title in enumerate(titles) if pattern.fullmatch(title)]
            found = sorted(numbered, key=lambda n: int(titles[n].removeprefix(name))) or found
        if not _takes(spec, len(found)):
            return None
        columns[spec.name] = found
    return columns


def _by_order(
    table: Table, survey: list[_Column], label: int | None, reading: Reading
) -> dict[str, list[int]]:
    columns = [column for column in range(table.width) if column != label]
    widths = [math.prod(_row_shape(spec)) for spec in reading.inputs]
    if len(reading.inputs) == 1:
        (spec,) = reading.inputs
        for features in _feature_choices(table, survey, columns, spec):
            if _takes(spec, len(features)):
                return {spec.name: features}
    elif table.header:
        titles = {plain_title(title) for title in table.header}
        missing = [name for name in reading.names if plain_title(name) not in titles]
        raise table.file.refusal(
            f"has no fitting column for the input {listed(missing or reading.names)}: expected "
            f"{shapes.signature(reading.inputs)}, found {listed(table.header, 20)}. "
            "Name each column after its input, or `name_0`, `name_1` for a wide one."
        )
    elif min(widths, default=0) > 0 and sum(widths) == len(columns):
        return {
            spec.name: columns[sum(widths[:n]) : sum(widths[: n + 1])]
            for n, spec in enumerate(reading.inputs)
        }
    found = f" ({listed(table.header[n] for n in columns)})" if table.header else ""
    suffix = table.file.place.suffix
    misnamed = f"is text, no {suffix} file, and " if suffix in (".npz", ".npy", ".zip") else ""
    raise table.file.refusal(
        f"{misnamed}does not fit the model as a table: expected {sum(map(abs, widths))} columns "
        f"for {shapes.signature(reading.inputs)}, found {len(columns)}{found}. "
        "Keep only the model's features, with any class indices under the heading 'labels'."
    )


def _feature_choices(
    table: Table, survey: list[_Column], columns: list[int], spec: InputSpec
) -> Iterator[list[int]]:
    """All columns, and then fewer and fewer of those that are evidently no features."""
    titles = [plain_title(title) for title in table.header or ()]
    if any(titles) and _ROW_NUMBER.fullmatch(titles[0]):
        columns = columns[1:]
    yield columns
    if spec.dtype.kind != "O":
        yield (columns := [n for n in columns if survey[n].has_numbers])
    if titles:
        yield [n for n in columns if not _IDENTIFIER.fullmatch(titles[n])]
        if spec.dtype.kind == "O":
            yield [n for n in columns if titles[n] in TEXT_TITLES]


class _Cells:
    """Reads cells with the decimal mark that their column, or else the table, is proven to use."""

    def __init__(self, table: Table, survey: list[_Column], used: set[int | None]) -> None:
        self._table = table
        anywhere = {mark for n, column in enumerate(survey) if n in used for mark in column.marks}
        self._marks = [column.marks or anywhere for column in survey]

    def array(self, spec: InputSpec, columns: list[int], row: list[str], line: int) -> NDArray[Any]:
        if spec.dtype.kind == "O":
            values = np.array([row[column] for column in columns])
        else:
            values = np.array([self.number(column, row, line) for column in columns])
        return values if len(spec.shape or ()) == 1 else values.reshape(_row_shape(spec))

    def number(self, column: int, row: list[str], line: int) -> int | float:
        cell, marks = row[column], self._marks[column]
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
        raise self._table.file.refusal(
            f"holds '{cell:.60}' on line {line} in column {self._table.title(column)}, {problem}."
        )


READER = Reader(_select, _read)
