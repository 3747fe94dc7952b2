"""Where the marks of each chart go; `templates/charts.html` draws them.

Positions are percentages of the plot, so a chart fits any window while its text keeps its size.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fusewright.optimizer.report import (
    ERRORS,
    MAX_DB,
    ORIGINAL,
    Candidate,
    EstimatedPoint,
    Layer,
    Part,
    Regression,
    Report,
    ShapeTiming,
    Timing,
)
from fusewright.optimizer.reporting.render.figures import LOSSLESS_DB, metric_unit, own_metric

_MAX_STEPS = 5
# A task's own metric is no further than this from perfect in a lossless model.
_ROUNDING = 1e-5
_LOSSLESS_ROW = 7.0
_HEIGHT_UNDER_LOSSLESS_ROW = 80.0
# Points nearer than this, across and down, would have overlapping labels in a narrow window.
_LABEL_REACH = (6.0, 5.0)


@dataclass(frozen=True)
class Axis:
    ticks: tuple[float, ...]

    @classmethod
    def covering(cls, values: Sequence[float]) -> "Axis":
        """From a round number to a round number, in steps of 1, 2 or 5."""
        low, high = min(values), max(values)
        high = high if high - low > 1e-9 else low + 1
        magnitude = 10.0 ** math.floor(math.log10((high - low) / _MAX_STEPS))
        steps = (magnitude * factor for factor in (1, 2, 5, 10, 20))
        step = next(s for s in steps if math.ceil(high / s) - math.floor(low / s) <= _MAX_STEPS)
        first, last = math.floor(low / step), math.ceil(high / step)
        return cls(tuple(round(index * step, 12) for index in range(first, last + 1)))

    def at(self, value: float) -> float:
        """How far along the axis a value lies, in percent. One beyond an end lies on it."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(100 * min(max(share, 0.0), 1.0), 2)


@dataclass(frozen=True)
class LatencyChart:
    axis: Axis
    timings: dict[str, Timing]


def latency_chart(shape: ShapeTiming) -> LatencyChart:
    names = sorted(shape.timings, key=lambda name: name != ORIGINAL)
    ends = (max(timing.p95_ms, timing.p50_ci_ms[1]) for timing in shape.timings.values())
    return LatencyChart(Axis.covering([0, *ends]), {name: shape.timings[name] for name in names})


def regression_chart(regression: Regression) -> LatencyChart | None:
    if not (regression.before and regression.after):
        return None
    timings = {ORIGINAL: regression.before, regression.artifact: regression.after}
    return latency_chart(ShapeTiming(shapes=regression.shapes, timings=timings))


@dataclass(frozen=True)
class Point:
    number: int
    candidate: Candidate | EstimatedPoint
    score: float
    x: float
    y: float


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float


@dataclass(frozen=True)
class TradeOffChart:
    """Speed-up across, and fidelity up. With SQNR, the lossless candidates get a row on top."""

    metric: str
    speed: Axis
    accuracy: Axis
    limit: float | None
    candidates: Sequence[Candidate]
    estimates: Sequence[EstimatedPoint] = ()

    @property
    def top(self) -> float:
        return _LOSSLESS_ROW

    def y(self, score: float) -> float:
        """Percent from the top. An SQNR that lies above the axis goes to the lossless row."""
        if self.metric == "sqnr_db" and score > self.accuracy.ticks[-1]:
            return _LOSSLESS_ROW
        height = _HEIGHT_UNDER_LOSSLESS_ROW if self.metric == "sqnr_db" else 100 - _LOSSLESS_ROW
        up = 100 - self.accuracy.at(score) if self.metric in ERRORS else self.accuracy.at(score)
        return round(100 - up * height / 100, 2)

    @property
    def points(self) -> list[Point]:
        return [
            self._point(each.point or number, each, each.timing.speedup, score)
            for number, each in enumerate(self.candidates, start=1)
            if each.timing and (score := _score_of(each, self.metric)) is not None
        ]

    @property
    def estimated_points(self) -> list[Point]:
        known = (each for each in self.estimates if self.metric in each.metrics)
        return [self._point(x.point, x, x.speedup, x.metrics[self.metric]) for x in known]

    def _point(
        self, number: int, each: Candidate | EstimatedPoint, speedup: float, score: float
    ) -> Point:
        return Point(number, each, score, self.speed.at(speedup), self.y(score))

    @property
    def frontiers(self) -> dict[str, list[Point]]:
        """By kind, from the fastest on, the points that no other beats on both axes."""
        lines: dict[str, list[Point]] = {"portable": [], "native": []}
        for point in sorted([*self.points, *self.estimated_points], key=lambda p: (-p.x, p.y)):
            line = lines["native" if point.candidate.native else "portable"]
            if not line or point.y < line[-1].y:
                line.append(point)
        return lines

    @property
    def labels(self) -> list[Label]:
        """The candidates' numbers. Points that crowd each other share one label."""
        crowds: list[list[Point]] = []
        for point in (*self.points, *self.estimated_points):
            near = [crowd for crowd in crowds if any(_are_near(point, other) for other in crowd)]
            crowds = [crowd for crowd in crowds if crowd not in near]
            crowds.append([point, *(other for crowd in near for other in crowd)])
        return [_label_above(crowd) for crowd in crowds]


def trade_off_chart(report: Report, owner: Report | Part | None = None) -> TradeOffChart | None:
    """Of the whole, or of a part. None where all is lossless, which leaves nothing to trade."""
    owner = owner or report
    owns = (own_metric(report.task, each.fidelity) for each in reversed(owner.candidates))
    metric = next(filter(None, owns), "sqnr_db")
    scores = [s for each in owner.candidates if (s := _score_of(each, metric)) is not None]
    scores += [each.metrics[metric] for each in owner.frontier if metric in each.metrics]
    # A part has only a share of the budget.
    limit = _strictest_limit(report, metric) if owner is report else None
    limits = [] if limit is None else [limit]
    if metric == "sqnr_db":
        lossy = [db for db in scores if db < LOSSLESS_DB]
        shown = [db + room for db in (*lossy, *limits) for room in (-1, 1)]
    else:
        best = 0 if metric in ERRORS else 1
        lossy = [score for score in scores if abs(score - best) > _ROUNDING]
        shown = [best, *(best + 1.05 * (score - best) for score in (*lossy, *limits))]
    timings = [candidate.timing for candidate in owner.candidates if candidate.timing]
    if not lossy or not timings:
        return None
    speedups = [end for timing in timings for end in timing.speedup_ci]
    speedups += [each.speedup for each in owner.frontier]
    speed = Axis.covering([0.95 * min(speedups), 1, 1.02 * max(speedups)])
    accuracy = Axis.covering(shown)
    return TradeOffChart(metric, speed, accuracy, limit, owner.candidates, owner.frontier)


def roughly(metric: str, estimate: float) -> str:
    """An estimated SQNR is off by whole decibels."""
    return f"{estimate:.0f} dB" if metric == "sqnr_db" else metric_unit(metric).show(estimate)


def layer_time_axis(layers: Sequence[Layer]) -> Axis | None:
    times = [ms for layer in layers for ms in (layer.before_ms, layer.after_ms) if ms is not None]
    return Axis.covering([0, *times]) if times else None


def layer_sqnr_axis(layers: Sequence[Layer]) -> Axis | None:
    scores = [layer.sqnr_db for layer in layers if layer.sqnr_db is not None]
    lossy = [db for db in scores if -MAX_DB < db < LOSSLESS_DB]
    return Axis.covering([0, *lossy]) if lossy else None


def _score_of(candidate: Candidate, metric: str) -> float | None:
    """None also for a ruined one, which has no place on an axis."""
    estimate = candidate.fidelity.metrics.get(metric)
    return estimate.value if estimate and estimate.value > -MAX_DB else None


def _strictest_limit(report: Report, metric: str) -> float | None:
    limits = [check.limit for check in report.gate.checks if check.name[len("min_") :] == metric]
    limit = (min if metric in ERRORS else max)(limits, default=None)
    return limit if limit is not None and limit < LOSSLESS_DB else None


def _are_near(one: Point, other: Point) -> bool:
    return abs(one.x - other.x) < _LABEL_REACH[0] and abs(one.y - other.y) < _LABEL_REACH[1]


def _label_above(crowd: list[Point]) -> Label:
    crowd = sorted(crowd, key=lambda point: (point.x, point.number))
    text = ", ".join(str(point.number) for point in crowd)
    return Label(text, round((crowd[0].x + crowd[-1].x) / 2, 2), min(point.y for point in crowd))
