"""Finds the table in delimited text: its delimiter, its header, and the rows that are data."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.numbers import is_missing, is_number
from fusewright.optimizer.intake.text import lines_of
from fusewright.optimizer.intake.uploads import UserFile

SUFFIXES = (".csv", ".tsv", ".tab")
# In order of trust: a comma may be a decimal mark.
DELIMITERS = "\t;|,"
# Plain titles of columns that only number the rows.
ROW_NUMBER = re.compile(r"|unnamed\d*|level0|(row)?(id|idx|index|no|nr|num|number)|row|g?u+id")

# The number of the line on which it starts, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Table:
    file: UserFile
    delimiter: str
    opening: list[list[str]]
    """The first rows of data, which have `start` rows above them."""
    start: int
    header: tuple[str, ...] = ()
    width: int = 1

    @property
    def titles(self) -> list[str]:
        return list(map(plain_title, self.header))

    def column(self, titles: Iterable[str]) -> int | None:
        """The one under the first of these plain titles that the header has."""
        title = next((title for title in titles if title in self.titles), None)
        if title is not None and self.titles.count(title) > 1:
            raise self.file.refusal(f"has several columns named '{title}'. Keep one of them.")
        return None if title is None else self.titles.index(title)

    def records(self) -> Iterator[Row]:
        return islice(_records(self.file, self.delimiter), self.start, None)

    def rows(self, is_data: Callable[[list[str]], bool] = any) -> Iterator[Row]:
        """The data, each row `width` cells wide. Files joined end to end repeat their header."""
        for line, cells in self.records():
            if not is_data(cells) or (self.width > 1 and (*cells[: self.width],) == self.header):
                continue
            if len(cells) < self.width or any(cells[self.width :]):
                raise self.file.refusal(
                    f"has a row of the wrong length on line {line}: expected {self.width} values, "
                    f"found {len(cells)}. Complete it, or quote values that hold the delimiter."
                )
            yield line, cells[: self.width]

    def title(self, column: int) -> str:
        return self.header[column] if self.header else f"number {column + 1}"

    def warn_of_guesses(self, warn: Callable[[str], None]) -> None:
        first = "" if self.header else self.opening[0][0]
        if first and (self.start or (self.width == 1 and first.isidentifier())):
            warn(
                f"has no header that is known, so its samples were taken to start at {first!r:.60}."
            )


def find_table(file: UserFile, titles: Collection[str], delimiters: str = DELIMITERS) -> Table:
    """`titles` are column names that mark a row as the header, and so show the delimiter."""
    known = set(map(plain_title, titles))

    def evidence(table: Table) -> tuple[bool, bool, int]:
        rows, numbers = table.opening, sum(map(is_number, table.opening[-1]))
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        is_even = 2 * max(widths.values(), default=0) >= len(rows) + table.start
        is_even &= table.delimiter != " " or numbers > 0
        return not known.isdisjoint(map(plain_title, rows[0])), is_even, is_even * numbers

    table = max((_below_preamble(file, delimiter) for delimiter in delimiters), key=evidence)
    if len(table.opening[0]) == 1 or not any(evidence(table)):  # One column: nothing splits it.
        table = _below_preamble(file, "\x1f" if file.place.suffix.lower() == ".csv" else "\t")
    first, *rest = table.opening
    first = [re.sub(r"^#+ *(?=.)", "", first[0]), *first[1:]]  # As numpy.savetxt writes a header.
    rows = [cells for cells in table.opening if len(cells) <= len(first)]
    width = max(n + 1 for cells in rows for n, cell in enumerate(cells) if cell)
    if _is_header(first, rest, known):
        return Table(file, table.delimiter, rest, table.start + 1, tuple(first[:width]), width)
    return replace(table, width=width)


def plain_title(title: str) -> str:
    """Exporters turn "Sepal length (cm)" into "sepal_length__cm_", and add ":0"."""
    return re.sub(r"[\W_]+", "", title.casefold().removesuffix(":0"))


def _records(file: UserFile, delimiter: str, *, is_strict: bool = True) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.LINE.most))
    quote = None if delimiter == "\t" and not _is_quoted_tsv(file) else '"'
    lines = map(" ".join, map(str.split, lines_of(file))) if delimiter == " " else lines_of(file)
    reader = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=is_strict
    )
    line = 1
    try:
        for cells in (list(map(str.strip, cells)) for cells in reader):
            if any(cells) and not (line == 1 and re.fullmatch("sep=.?", cells[0])):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise file.refusal(
            f"has a stray quotation mark in the row that starts on line {line}. "
            'Put quotes around the whole value and double those inside it: "a 5"" disk".'
        ) from None


def _is_quoted_tsv(file: UserFile) -> bool:
    """Spreadsheets quote cells. Corpora do not, and their quotation marks would swallow rows."""
    rows = islice(csv.reader(lines_of(file), delimiter="\t", strict=True), 10_000)
    try:
        return not any("\n" in cell and "\t" in cell for cells in rows for cell in cells)
    except csv.Error:
        return False


def _below_preamble(file: UserFile, delimiter: str) -> Table:
    """Drop titles and remarks: rows of words above the table, much emptier than its own."""
    rows = [cells for _, cells in islice(_records(file, delimiter, is_strict=False), 40)]
    if not rows:
        raise file.refusal("holds no rows. Send at least one.")
    usual = sorted(sum(map(bool, cells)) for cells in rows)[len(rows) // 2]
    for index, cells in enumerate(rows[:-1]):
        filled = [cell for cell in cells if cell]
        is_short = len(filled) < usual and (len(filled) == 1 or 2 * len(filled) <= usual)
        is_remark = cells[0].startswith("#") and len(cells) != len(rows[-1])
        if not is_remark and (not is_short or is_number(filled[0])):
            return Table(file, delimiter, rows[index:], index)
    return Table(file, delimiter, rows[-1:], len(rows) - 1)


def _is_header(first: list[str], rest: list[list[str]], titles: set[str]) -> bool:
    below = rest[0] if rest else ["0"] * len(first)
    above = [cell for cell, under in zip(first, below, strict=False) if is_number(under)]
    words = [cell for cell in above if not is_number(cell) and not is_missing(cell)]
    # A sample may well be the word "Question", but then its label is a number.
    if not titles.isdisjoint(map(plain_title, words if any(map(is_number, first)) else first)):
        return True
    # The column numbers that pandas writes for a frame that was made from an array.
    numbered = first[1:] if first[0] == "" else first
    if len(numbered) > 1 and numbered == [str(column) for column in range(len(numbered))]:
        return first[0] == "" or any("." in cell or "," in cell for row in rest for cell in row)
    return len(words) > sum(map(is_number, above))
