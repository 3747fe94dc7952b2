"""A report's main figures in words, shared by the terminal, the HTML and the Markdown."""

from collections.abc import Callable
from dataclasses import dataclass

from optimizer import artifacts
from optimizer.render.text import (
    DECIBELS,
    MEGABYTES,
    MILLISECONDS,
    MISSING,
    PERCENT,
    TIMES,
    Unit,
    count,
    file_size,
)
from optimizer.report import Estimate, Fidelity, GateCheck, ModelSummary, Report

ORIGINAL = "original"

_METRICS = {
    "sqnr_db": ("SQNR", DECIBELS),
    "agreement": ("Agreement", PERCENT),
    "top1": ("Top-1 accuracy", PERCENT),
    "top1_drop": ("Top-1 drop", Unit(" pt", 1)),
    "cosine": ("Cosine", Unit("", 4)),
    "mask_iou": ("Mask IoU", Unit("", 3)),
    "box_f1": ("Box F1", Unit("", 3)),
}
_OTHER_LIMITS = {
    "speedup": ("Speed-up", TIMES),
    "latency_ms": ("Latency", MILLISECONDS),
    "size_mb": ("File size", MEGABYTES),
}
_LAYER_PRECISIONS = {
    "int8-dynamic": "finds its input's scale as the model runs",
    "int8-per-token": "finds a scale for each row of its input as the model runs",
    "int8-weights": "stores its weights in INT8, but computes in float",
}
_BOUNDS = {"min": "at least ", "max": "at most "}
_TASK_METRICS = {
    "classification": "agreement",
    "embedding": "cosine",
    "segmentation": "mask_iou",
    "detection": "box_f1",
}


@dataclass(frozen=True)
class Figure:
    value: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.value} ({self.detail})" if self.detail else self.value


@dataclass(frozen=True)
class CheckRow:
    name: str
    limit: str
    value: str
    passed: bool
    detail: str


def delivered_models(report: Report) -> dict[str, ModelSummary]:
    native = {artifacts.NATIVE_MODEL: report.summary.native} if report.summary.native else {}
    return {artifacts.MODEL: report.summary, **native}


def comparison(report: Report) -> dict[str, list[Figure]]:
    """By row label: the original's figure, then that of each delivered model."""
    summary, models = report.summary, delivered_models(report).values()
    memory = report.candidates[0].peak_memory_mb if report.candidates else None
    metrics = dict.fromkeys(name for model in models for name in model.fidelity.metrics)

    def row(original: str, figure: Callable[[ModelSummary], Figure]) -> list[Figure]:
        return [Figure(original), *map(figure, models)]

    def plain(unit: Unit, original: float | None, field: str) -> list[Figure]:
        return row(unit.show(original), lambda model: Figure(unit.show(getattr(model, field))))

    def metric(name: str) -> list[Figure]:
        return row("", lambda model: metric_figure(name, model.fidelity.metrics.get(name)))

    return {
        "Speed-up": row("", _speedup),
        "Latency, p50": plain(MILLISECONDS, summary.baseline_ms, "optimized_ms"),
        "Latency, p95": plain(MILLISECONDS, summary.baseline_p95_ms, "optimized_p95_ms"),
        **{metric_label(name): metric(name) for name in metrics},
        "File size": row(file_size(report.model.size_bytes), _size),
        "Peak memory": plain(MEGABYTES, memory, "peak_memory_mb"),
        "Gain over unoptimized": row("", _gain_over_unoptimized),
    }


def comparison_footnote(report: Report) -> str:
    kind = "generated input" if report.samples.generated else "evaluation sample"
    return (
        "Speed-up is over the original with ONNX Runtime's default optimizations, on "
        f"{count(report.environment.threads, 'thread')}. Fidelity is on "
        f"{count(report.summary.fidelity.samples, kind)}. Ranges are 95% intervals."
    )


def metric_label(name: str) -> str:
    return _METRICS[name][0] if name in _METRICS else name


def metric_figure(name: str, estimate: Estimate | None) -> Figure:
    if estimate is None:
        return Figure(MISSING)
    unit = _METRICS[name][1] if name in _METRICS else Unit()
    value = (
        _on_its_side_of(100, estimate.value, unit) if unit is PERCENT else unit.show(estimate.value)
    )
    return Figure(value, unit.span(estimate.interval))


def leading_metric(task: str, fidelity: Fidelity) -> str | None:
    """The one metric that says most about this task."""
    wanted = (_TASK_METRICS.get(task), "sqnr_db", *fidelity.metrics)
    return next((name for name in wanted if name in fidelity.metrics), None)


def candidate_metrics(report: Report) -> dict[str, str]:
    """The metrics that tell candidates apart, with their labels: SQNR, and the task's own."""
    fidelities = [candidate.fidelity for candidate in report.candidates]
    names = [leading_metric(task, one) for task in ("generic", report.task) for one in fidelities]
    return {name: metric_label(name) for name in names if name}


def precision_meanings(report: Report) -> dict[str, str]:
    """Of the layers' precisions, those whose names do not say enough."""
    used = {layer.precision for layer in report.layers}
    return {name: meaning for name, meaning in _LAYER_PRECISIONS.items() if name in used}


def gate_rows(report: Report) -> list[CheckRow]:
    return [_check_row(check) for check in report.gate.checks]


def _check_row(check: GateCheck) -> CheckRow:
    bound, _, subject = check.name.partition("_")
    known = (_METRICS | _OTHER_LIMITS).get(subject)
    limit = f"{_BOUNDS.get(bound, '')}{check.limit:.12g}{known[1].suffix if known else ''}"
    if check.value is None:
        value = MISSING
    elif known:
        value = _on_its_side_of(check.limit, check.value, known[1])
    else:
        value = f"{check.value:g}"
    return CheckRow(check.name, limit, value, check.passed, check.detail)


def _on_its_side_of(limit: float, value: float, unit: Unit) -> str:
    """Add decimals where rounding would show a miss as a hit: 94.97 is not 95.0."""
    extra = next((n for n in range(7) if unit.show(value, n) != unit.show(limit, n)), 0)
    return unit.show(value, extra)


def _speedup(model: ModelSummary) -> Figure:
    return Figure(TIMES.show(model.speedup), TIMES.span(model.speedup_ci))


def _gain_over_unoptimized(model: ModelSummary) -> Figure:
    return Figure(TIMES.show(model.speedup_over_unoptimized))


def _size(model: ModelSummary) -> Figure:
    return Figure(file_size(model.size_bytes), f"{model.size_ratio:.0%}")
