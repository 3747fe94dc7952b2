"""A model's runs, grouped so that only like is drawn with like, and laid out as charts.

Positions are percentages of the plot, as in the report's charts.py.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter

from fusewright.app.web.wording import leading_metric, result_of
from fusewright.optimizer.report import ERRORS, MAX_DB
from fusewright.optimizer.reporting.render.charts import Axis
from fusewright.optimizer.reporting.render.figures import LOSSLESS_DB, METRICS
from fusewright.optimizer.text import MILLISECONDS, TIMES, Unit, input_shapes
from fusewright.store.history import Run
from fusewright.store.tables import Result

# A chart's width, and the longest label, in characters.
_WIDTH, _LONGEST = 42, 12


@dataclass(frozen=True)
class TrendPoint:
    x: float
    y: float
    span: tuple[float, float] | None
    caption: str
    is_noisy: bool


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    unit: str
    axis: Axis
    series: dict[str, list[TrendPoint]]
    """By the class that colours it."""


@dataclass(frozen=True)
class Trend:
    cpu: str
    threads: int
    target: str
    shapes: str
    """Those that were timed. Blank where nothing was."""
    runs: list[Run]
    """Newest first."""
    metric: str
    """The one that leads in the newest run."""
    charts: list[Chart]
    labels: list[tuple[float, str]]


_Figure = Callable[[Result], float | None]


def trends_of(runs: Sequence[Run]) -> list[Trend]:
    """`runs` come newest first, and so does the trend that has the newest."""
    groups = defaultdict(list)
    for run in runs:
        shapes = input_shapes(result_of(run)[0].timed_shapes)
        groups[run.portable.cpu, run.portable.threads, run.job.target, shapes].append(run)
    return [_trend(*key, group) for key, group in groups.items()]


def _trend(cpu: str, threads: int, target: str, shapes: str, runs: list[Run]) -> Trend:
    metric = leading_metric(runs[0].job.options, result_of(runs[0])[0].fidelity)
    charts = _charts(runs[::-1], metric)
    return Trend(cpu, threads, target, shapes, runs, metric, charts, _labels(runs[::-1]))


def _charts(runs: list[Run], metric: str) -> list[Chart]:
    charts = [
        _chart(runs, "Speed-up", "with 95% intervals", TIMES, lambda result: result.speedup, 1),
        _chart(runs, "Latency", "median", MILLISECONDS, lambda result: result.p50_ms, 0),
        _fidelity_chart(runs, metric),
        *_phase_charts(runs),
    ]
    return [chart for chart in charts if chart]


def _phase_charts(runs: list[Run]) -> Iterator[Chart | None]:
    """Tokens a second for each phase of a decoder."""
    rates: dict[str, dict[Result, float]] = defaultdict(dict)
    for run in runs:
        summary = result_of(run)[0]
        for result, model in ((run.portable, summary), (run.native, summary.native)):
            for phase in model.phases if model else ():
                if result and phase.optimized_tokens_per_s:
                    rates[phase.name][result] = phase.optimized_tokens_per_s
    for name, known in rates.items():
        yield _chart(runs, name.capitalize(), "tokens a second", Unit(), known.get, 0)


def _fidelity_chart(runs: list[Run], metric: str) -> Chart | None:
    label, unit = METRICS[metric]
    if metric == "sqnr_db":
        return _chart(runs, label, "lossless runs are left out", unit, _lossy_db, 0)
    best = 0 if metric in ERRORS else 1
    return _chart(runs, label, f"{best} is best", unit, attrgetter(metric), best)


def _lossy_db(result: Result) -> float | None:
    sqnr_db = result.sqnr_db
    return sqnr_db if sqnr_db is not None and -MAX_DB < sqnr_db < LOSSLESS_DB else None


def _chart(
    runs: list[Run], title: str, note: str, unit: Unit, figure: _Figure, anchor: float
) -> Chart | None:
    marks = []
    for index, run in enumerate(runs):
        if unit is MILLISECONDS and run.portable.baseline_ms is not None:
            marks.append(("original", index, run.portable, run.portable.baseline_ms))
        for series, result in (("portable", run.portable), ("native", run.native)):
            if result and (value := figure(result)) is not None:
                marks.append((series, index, result, value))
    if not marks:
        return None
    ends = [end for *_, result, value in marks for end in (value, *_interval(result, unit))]
    # From a fixed anchor, so that a small wobble does not fill the chart.
    axis = Axis.covering([anchor, *ends])
    points = defaultdict(list)
    for series, index, result, value in marks:
        span = [_down(axis, end) for end in _interval(result, unit)]
        point = TrendPoint(
            x=_across(index, len(runs)),
            y=_down(axis, value),
            span=(span[0], span[1]) if span else None,
            caption=f"{_name(runs[index])}: {unit.show(value)}",
            is_noisy=result.noisy and unit in (TIMES, MILLISECONDS),
        )
        points[series].append(point)
    return Chart(title, note, unit.suffix, axis, dict(points))


def _interval(result: Result, unit: Unit) -> tuple[float, ...]:
    if unit is not TIMES or result.speedup_low is None or result.speedup_high is None:
        return ()
    return result.speedup_low, result.speedup_high


def _labels(runs: list[Run]) -> list[tuple[float, str]]:
    """Counted from the newest, which always has one."""
    names = _short_names(runs)
    step = math.ceil(len(runs) * (max(map(len, names)) + 2) / _WIDTH)
    return [(_across(i, len(runs)), names[i]) for i in range(len(runs) - 1, -1, -step)]


def _short_names(runs: list[Run]) -> list[str]:
    """Cut at whichever end keeps them apart. If neither does, the jobs' ids stand in."""
    names = [*map(_name, runs)]
    starts = [x if len(x) <= _LONGEST else f"{x[: _LONGEST - 1]}…" for x in names]
    ends = [x if len(x) <= _LONGEST else f"…{x[1 - _LONGEST :]}" for x in names]
    distinct = (each for each in (starts, ends) if len({*each}) == len({*names}))
    return next(distinct, [run.job.id[:8] for run in runs])


def _name(run: Run) -> str:
    name, point = run.job.version, run.job.options.get("point")
    name = name or f"{run.job.created_at.day} {run.job.created_at:%b}"
    return f"{name} #{point}" if point else name


def _across(index: int, count: int) -> float:
    return round(100 * (index + 0.5) / count, 2)


def _down(axis: Axis, value: float) -> float:
    return round(100 - axis.at(value), 2)
