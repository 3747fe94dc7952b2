"""Numbers and names as every report and the terminal write them."""

import math
import re
import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fusewright.optimizer.report import MAX_DB, Interval

MISSING = "not measured"
NON_FINITE = "NaN or infinite values"
RUINED = "unusable"
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words."""
_NAMES_SHOWN = 4

# Control characters, line separators, overrides of the writing direction, and what XML forbids.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spell out the characters that would act on a page or a terminal instead of showing."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_traceback(error: BaseException) -> str:
    """Each exception's message stays on one line, whatever name it quotes."""
    parts = (part.removesuffix("\n") for part in traceback.format_exception(error))
    return "\n".join(p if p.startswith(("  File ", "\n")) else printable(p) for p in parts)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def series(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def some_of(names: Sequence[str]) -> str:
    """The first few in quotes, and how many more there are."""
    more = [f"{len(names) - _NAMES_SHOWN:,} more"] if len(names) > _NAMES_SHOWN else []
    return series([*(f"'{name}'" for name in names[:_NAMES_SHOWN]), *more])


def input_shapes(sets: Iterable[Mapping[str, Sequence[int]]]) -> str:
    """As in "ids [1, 8], mask [1, 8]; ids [1, 64], mask [1, 64]"."""
    return "; ".join(filter(None, (", ".join(shape_groups(shapes)) for shapes in sets)))


def shape_groups(shapes: Mapping[str, Sequence[int]]) -> list[str]:
    """Many inputs of one shape, as a decoder's caches are, go under the name of the first."""
    sizes = [list(size) for size in shapes.values()]
    parts = []
    for index, (name, size) in enumerate(zip(shapes, sizes, strict=True)):
        if (count := sizes.count(size)) <= _NAMES_SHOWN:
            parts.append(f"{name} {size}")
        elif index == sizes.index(size):
            parts.append(f"{name} and {count - 1} more {size}")
    return parts


def share(part: float, whole: float) -> str:
    """Only all is 100%, and only nothing is 0%."""
    if 0 < part < whole and not 0.01 <= part / whole <= 0.99:
        return "under 1%" if part < whole / 2 else "over 99%"
    return f"{part / whole:.0%}"


def file_size(size_bytes: float) -> str:
    for suffix, scale in ((" GB", 1e9), (" MB", 1e6), (" kB", 1e3)):
        if size_bytes >= scale:
            return Unit(suffix).show(size_bytes / scale)
    return count(round(size_bytes), "byte")


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    return "{} min {} s".format(*divmod(round(seconds), 60))


@dataclass(frozen=True)
class Unit:
    suffix: str = ""
    decimals: int | None = None
    """None keeps three significant digits, or fewer where that takes over three decimals."""

    def show(self, value: float | None, extra_decimals: int = 0) -> str:
        return MISSING if value is None else self._digits(value, extra_decimals) + self.suffix

    def show_beside(self, limit: float, value: float) -> str:
        """With more decimals where rounding would show a miss as a hit: 94.97 is not 95.0."""
        extra = next((n for n in range(7) if self.show(value, n) != self.show(limit, n)), 0)
        return self.show(value, extra)

    def span(self, interval: Interval | None) -> str:
        """Nothing where both ends read alike, since the value then says it all."""
        if interval is None:
            return ""
        low, high = map(self._digits, interval)
        return "" if low == high else f"{low} to {high}"

    def full_span(self, interval: Interval | None) -> str:
        """With the unit, for where it stands apart from its value."""
        if span := self.span(interval):
            return span + self.suffix
        return "within rounding" if interval and interval[0] != interval[1] else ""

    def _digits(self, value: float, extra_decimals: int = 0) -> str:
        decimals = self.decimals
        if decimals is None:
            magnitude = math.floor(math.log10(abs(value))) if value else 2
            decimals = max(0, min(2 - magnitude, 3), -magnitude)
        return f"{value:z,.{decimals + extra_decimals}f}"


class _Decibels(Unit):
    """An SQNR at a cap is no measurement: it stands for no error at all, or for nothing else."""

    def show(self, value: float | None, extra_decimals: int = 0) -> str:
        if value is not None and value >= MAX_DB:
            return "identical"
        if value is not None and value <= -MAX_DB:
            return RUINED
        return super().show(value, extra_decimals)

    def span(self, interval: Interval | None) -> str:
        if interval is None or not (span := super().span(interval)):
            return ""
        low, high = interval
        if low <= -MAX_DB:
            return f"up to {self._digits(high)}"
        return f"at least {self._digits(low)}" if high >= MAX_DB else span


DECIBELS = _Decibels(" dB", 1)
MEGABYTES = Unit(" MB")
MILLISECONDS = Unit(" ms")
PERCENT = Unit("%", 1)
TIMES = Unit("x", 2)
