"""Lays out two graphs side by side, like a diff; `templates/flow.html` draws them.

Each side is one column of steps. A step that reads the one above it gets an arrow, and every other
edge runs on a rail beside the column. The cost is linear in the steps, and no edge crosses a box.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fusewright.optimizer.report import Graph, GraphNode
from fusewright.optimizer.reporting.render import precisions

ROW = 30
_BOX_MIDDLE = 11
_LANES, _LANE_WIDTH, _CORNER = 8, 9, 5
_STOPS, _MIN_ROWS_PER_STOP = 16, 8


@dataclass(frozen=True)
class Box:
    node: GraphNode
    is_fed_from_above: bool

    @property
    def precision(self) -> str | None:
        """Plain float is worth marking only on a layer."""
        return self.node.precision or ("fp32" if self.node.role == "layer" else None)

    @property
    def tone(self) -> str:
        return precisions.tone(self.precision) if self.precision else ""


@dataclass(frozen=True)
class Block:
    """Steps of the original, beside the one that they became. Either side may be empty."""

    row: int
    before: list[Box]
    after: Box | None

    @property
    def rows(self) -> int:
        return max(len(self.before), 1)

    @property
    def name(self) -> str:
        return (self.after or self.before[0]).node.name


@dataclass(frozen=True)
class Rails:
    """SVG paths, with the column's edge at x = 0."""

    width: int
    lines: str
    shared: str
    """Edges that found no lane of their own."""
    heads: str


@dataclass(frozen=True)
class Flow:
    blocks: list[Block]
    rows: int
    left: Rails
    right: Rails
    is_aligned: bool
    """False where too few names match to tell which step became which."""
    has_removals: bool
    """Whether there are old steps that are known to have become nothing."""

    @property
    def stops(self) -> dict[int, Block]:
        """By row: evenly spaced places to jump to."""
        count = min(_STOPS, self.rows // _MIN_ROWS_PER_STOP)
        wanted = (index * self.rows // count for index in range(count))
        found = (next(b for b in self.blocks if b.row + b.rows > row) for row in wanted)
        return {block.row: block for block in found}

    @property
    def legend(self) -> dict[str, str]:
        boxes = (box for block in self.blocks for box in (*block.before, block.after) if box)
        return precisions.legend(box.precision for box in boxes)

    @property
    def overview(self) -> dict[str, str]:
        """By tone, a path over the rows of the steps that have it, one unit high."""
        paths: dict[str, str] = defaultdict(str)
        for block in self.blocks:
            if block.after:
                width = block.rows - 0.25
                paths[block.after.tone or "plain"] += f"M{block.row} 0h{width}v1h-{width}z"
        return paths


_Alignment = list[tuple[list[int], int | None]]
# By step: its first and its last row.
_Rows = dict[int, tuple[int, int]]


def lay_out(before: Graph, after: Graph) -> Flow:
    matched = {s for node in after.nodes for s in node.sources if s < len(before.nodes)}
    is_aligned = 2 * len(matched) >= len(before.nodes) or bool(before.omitted or after.omitted)
    pairs = _aligned(before, after) if is_aligned else _row_by_row(before, after)
    left: _Rows = {}
    right: _Rows = {}
    starts, row = [], 0
    for olds, new in pairs:
        starts.append(row)
        left |= {old: (row + offset, row + offset) for offset, old in enumerate(olds)}
        height = max(len(olds), 1)
        if new is not None:
            right[new] = (row, row + height - 1)
        row += height
    blocks = [
        Block(
            start,
            [_box(before, old, left) for old in olds],
            None if new is None else _box(after, new, right),
        )
        for start, (olds, new) in zip(starts, pairs, strict=True)
    ]
    has_removals = is_aligned and not after.omitted and any(new is None for _, new in pairs)
    return Flow(blocks, row, _rails(before, left), _rails(after, right), is_aligned, has_removals)


def op_changes(before: Graph, after: Graph) -> list[tuple[str, int, int]]:
    """How many steps of each op either graph has, where that differs; the largest change first."""
    old, new = (Counter(node.op for node in graph.nodes) for graph in (before, after))
    rows = [(op, old[op], new[op]) for op in old | new if old[op] != new[op]]
    return sorted(rows, key=lambda row: -abs(row[1] - row[2]))


def _aligned(before: Graph, after: Graph) -> _Alignment:
    """In the new graph's order. An old step that became nothing follows its predecessor."""
    owner = {old: new for new, node in enumerate(after.nodes) for old in node.sources}
    members: dict[int, list[int]] = defaultdict(list)
    gone: dict[int, list[int]] = defaultdict(list)
    latest = -1
    for old in range(len(before.nodes)):
        latest = owner.get(old, latest)
        (members if old in owner else gone)[latest].append(old)
    pairs: _Alignment = [([old], None) for old in gone[-1]]
    for new in range(len(after.nodes)):
        pairs.append((members[new], new))
        pairs += [([old], None) for old in gone[new]]
    return pairs


def _row_by_row(before: Graph, after: Graph) -> _Alignment:
    olds, news = len(before.nodes), len(after.nodes)
    return [([row] * (row < olds), row if row < news else None) for row in range(max(olds, news))]


def _box(graph: Graph, index: int, rows: _Rows) -> Box:
    node = graph.nodes[index]
    is_fed = any(_is_just_above(source, index, rows) for source in node.inputs)
    return Box(node, is_fed)


def _is_just_above(source: int, reader: int, rows: _Rows) -> bool:
    return source in rows and rows[source][1] + 1 == rows[reader][0]


def _rails(graph: Graph, rows: _Rows) -> Rails:
    """One rail for each step with distant readers. The shortest run nearest to the column."""
    readers: dict[int, list[int]] = defaultdict(list)
    for index, node in enumerate(graph.nodes):
        for source in node.inputs:
            if source in rows and not _is_just_above(source, index, rows):
                readers[source].append(_entry(rows[index][0]))
    runs = [(_exit(rows[source][1]), ends) for source, ends in readers.items()]
    runs.sort(key=lambda run: max(run[0], *run[1]) - min(run[0], *run[1]))
    # A lane is a bit for each half row, since one rail may end in the row where another starts.
    taken = [0] * _LANES
    lines: list[str] = []
    shared: list[str] = []
    used = 0
    for start, ends in runs:
        first, last = (2 * y // ROW for y in (min(start, *ends) + 4, max(start, *ends) + 4))
        span = (2 << last) - (1 << first)
        lane = next((lane for lane, bits in enumerate(taken) if not bits & span), _LANES)
        if lane < _LANES:
            taken[lane] |= span
        (lines if lane < _LANES else shared).extend(_rail(start, ends, lane))
        used = max(used, lane + 1)
    entries = sorted({end for ends in readers.values() for end in ends})
    heads = "".join(f"M0 {y}l5-3v6z" for y in entries)
    return Rails(_lane_x(used), "".join(lines), "".join(shared), heads)


def _rail(start: int, ends: Sequence[int], lane: int) -> Iterator[str]:
    x, r = _lane_x(lane), _CORNER
    for sign, side in ((1, [y for y in ends if y > start]), (-1, [y for y in ends if y < start])):
        if side:
            farthest = max(side, key=lambda y: sign * y)
            yield f"M0 {start}H{x - r}q{r} 0 {r} {sign * r}V{farthest - sign * r}"
            yield from (f"M{x} {y - sign * r}q0 {sign * r} {-r} {sign * r}H4" for y in side)


def _lane_x(lane: int) -> int:
    return 13 + lane * _LANE_WIDTH


def _entry(row: int) -> int:
    return row * ROW + _BOX_MIDDLE - 4


def _exit(row: int) -> int:
    return row * ROW + _BOX_MIDDLE + 5
