"""Finds the table in delimited text: its delimiter, its header, and the rows that are data."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from optimizer.intake import limits
from optimizer.intake.numbers import is_missing, is_number
from optimizer.intake.text import lines_of
from optimizer.intake.uploads import UserFile

# In order of trust: a comma may be a decimal mark, and a space may be anything.
_DELIMITERS = "\t;|, "
_ROWS_TO_EXAMINE = 40
_TOTALS = ("total", "totals", "sum", "subtotal", "grand total")

# The number of the line on which it ends, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    file: UserFile
    delimiter: str
    header: list[str] | None
    width: int
    first_line: int

    def rows(self) -> Iterator[Row]:
        """The data, each row `width` cells wide."""
        for count, (line, cells) in enumerate(_records(self.file, self.delimiter)):
            limits.SAMPLES.check(count, str(self.file))
            if line < self.first_line or self._is_no_data(cells):
                continue
            if len(cells) < self.width or any(cells[self.width :]):
                raise self.file.refusal(
                    f"has a row of the wrong length on line {line}: expected {self.width} values, "
                    f"found {len(cells)}. Complete or remove that line."
                )
            yield line, cells[: self.width]

    def title(self, column: int) -> str:
        return f"'{self.header[column]}'" if self.header else str(column + 1)

    def _is_no_data(self, cells: list[str]) -> bool:
        is_remark = self.width > 1 and cells[0].startswith("#") and not any(cells[1:])
        is_total = self.width > 1 and cells[0].lower().rstrip(":") in _TOTALS
        return is_remark or is_total or cells[: self.width] == self.header


def find_table(file: UserFile, titles: Collection[str], delimiters: str = _DELIMITERS) -> Table:
    """`titles` are column names that mark a row as the header."""
    delimiter = _delimiter(file, delimiters)
    records = list(islice(_records(file, delimiter), _ROWS_TO_EXAMINE))
    if not records:
        raise file.refusal("holds no rows. Send at least one.")
    records = _without_preamble(records)
    (line, first), rest = records[0], [cells for _, cells in records[1:]]
    if first[0].startswith("#") and len(first[0]) > 1:  # As numpy.savetxt writes a header.
        first = [first[0].lstrip("# "), *first[1:]]
    width = max(_filled_width(cells) for cells in [first, *rest] if len(cells) <= len(first))
    if _is_header(first, rest, {plain_title(title) for title in titles}):
        return Table(file, delimiter, first[:width], width, line + 1)
    return Table(file, delimiter, None, width, line)


def plain_title(title: str) -> str:
    """Exporters turn "Sepal length (cm)" into "sepal_length__cm_", and add ":0"."""
    return re.sub(r"[\W_]+", "", title.casefold().removesuffix(":0"))


def _records(file: UserFile, delimiter: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE.most))
    if delimiter in "\t ":
        # Such files are seldom quoted, and their text may hold a lone quotation mark.
        cut = (line.split(None if delimiter == " " else "\t") for line in lines_of(file))
        rows = ((line, list(map(_unquoted, cells))) for line, cells in enumerate(cut, 1))
    else:
        reader = csv.reader(lines_of(file), delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    try:
        for line, cells in rows:
            if any(cells) and not (line == 1 and re.fullmatch("sep=.?", cells[0])):
                yield line, cells
    except csv.Error as error:
        raise file.damaged(error) from None


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', cell) else cell


def _delimiter(file: UserFile, candidates: str) -> str:
    """The first that splits most of the opening rows into one number of cells."""
    for delimiter in candidates:
        rows = [cells for _, cells in islice(_records(file, delimiter), _ROWS_TO_EXAMINE)]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        if widths and 2 * max(widths.values()) >= len(rows):
            has_numbers = any(is_number(cell) for cell in rows[-1])
            if delimiter != " " or has_numbers:
                return delimiter
    return "\t"


def _filled_width(cells: list[str]) -> int:
    return max(index + 1 for index, cell in enumerate(cells) if cell or not index)


def _without_preamble(records: list[Row]) -> list[Row]:
    """Drop titles and remarks: rows of words above the table, much emptier than its own."""
    counts = sorted(sum(map(bool, cells)) for _, cells in records)
    usual = counts[len(counts) // 2]
    for index, (_, cells) in enumerate(records[:-1]):
        filled = [cell for cell in cells if cell]
        is_short = len(filled) < usual and (len(filled) == 1 or 2 * len(filled) <= usual)
        is_remark = cells[0].startswith("#") and len(cells) != len(records[-1][1])
        if not is_remark and (not is_short or is_number(filled[0])):
            return records[index:]
    return records[-1:]


def _is_header(first: list[str], rest: list[list[str]], titles: set[str]) -> bool:
    if any(plain_title(cell) in titles for cell in first if cell and not is_number(cell)):
        return True
    # The column numbers that pandas writes for a frame that was made from an array.
    numbered = first[1:] if first[0] == "" else first
    if len(numbered) > 1 and numbered == [str(column) for column in range(len(numbered))]:
        return first[0] == "" or any("." in cell or "," in cell for row in rest for cell in row)
    below = rest[0] if rest else ["0"] * len(first)
    above_numbers = [cell for cell, under in zip(first, below, strict=False) if is_number(under)]
    words = sum(not is_number(cell) and not is_missing(cell) for cell in above_numbers)
    return words > sum(map(is_number, above_numbers))
