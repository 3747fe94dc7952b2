"""A report's main figures in words, shared by the terminal, the HTML and the Markdown."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fusewright.optimizer import artifacts
from fusewright.optimizer.report import MAX_DB, ORIGINAL, Estimate, Fidelity, ModelSummary, Report
from fusewright.optimizer.text import (
    DECIBELS,
    MEGABYTES,
    MILLISECONDS,
    MISSING,
    NON_FINITE,
    PERCENT,
    TIMES,
    Unit,
    count,
    file_size,
    input_shapes,
)

# Above this, only the rounding of floats is left. An axis that reached it would squash the rest.
LOSSLESS_DB = 80.0
NOT_TIMED = "The target could not be run here, so nothing was timed."

METRICS = {
    "sqnr_db": ("SQNR", DECIBELS),
    "agreement": ("Agreement", PERCENT),
    "top1": ("Top-1 accuracy", PERCENT),
    "top1_drop": ("Top-1 drop", Unit(" pt", 1)),
    "cosine": ("Cosine", Unit("", 4)),
    "mask_iou": ("Mask IoU", Unit("", 3)),
    "box_f1": ("Box F1", Unit("", 3)),
}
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
    unit: str = ""
    """Of the detail. A terminal has no room to repeat it."""

    @property
    def full_detail(self) -> str:
        return self.detail and self.detail + self.unit

    def __str__(self) -> str:
        return f"{self.value} ({self.full_detail})" if self.detail else self.value


def subject(report: Report) -> str:
    if report.compared:
        return f"{report.compared.file_name} (B) against {report.model.file_name} (A)"
    return report.model.file_name


def title(report: Report) -> str:
    """Tells one job's report from another's, since most models are called model.onnx."""
    labels = [str(label) for key in ("name", "version") if (label := report.options.get(key))]
    return f"{' '.join(labels)} · {subject(report)}" if labels else subject(report)


def format_missed(options: Mapping[str, Any], outcome: str) -> str | None:
    """The format that was asked for, if the job converted nothing to it."""
    precision = str(options.get("precision", "auto"))
    is_missed = precision not in ("auto", "fp32") and outcome in ("fused", "unchanged")
    return precision.upper() if is_missed else None


def other_warnings(report: Report) -> list[str]:
    """Those that do not stand at the top already."""
    return [warning for warning in report.warnings if warning not in report.cautions]


def model_label(report: Report, name: str) -> str:
    """A comparison files A as the original and B as model.onnx."""
    letters = {ORIGINAL: "A", artifacts.MODEL: "B"} if report.kind == "comparison" else {}
    return letters.get(name, name)


def column_names(report: Report) -> list[str]:
    """The headings for the rows of `comparison`."""
    return [model_label(report, ORIGINAL), *delivered_models(report)]


def delivered_models(report: Report) -> dict[str, ModelSummary]:
    native = {artifacts.NATIVE_MODEL: report.summary.native} if report.summary.native else {}
    return {model_label(report, artifacts.MODEL): report.summary, **native}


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
        cells = [metric_figure(name, model.fidelity) for model in models]
        # Only in a comparison was the first model judged on the very same samples.
        if name == "top1" and report.kind == "comparison" and report.candidates:
            return [metric_figure(name, report.candidates[0].fidelity), *cells]
        return [Figure(""), *cells]

    rows = {
        "Speed-up": row("", speedup_figure),
        "Latency, p50": plain(MILLISECONDS, summary.baseline_ms, "optimized_ms"),
        "Latency, p95": plain(MILLISECONDS, summary.baseline_p95_ms, "optimized_p95_ms"),
        **{metric_label(name): metric(name) for name in metrics},
        "File size": row(file_size(report.model.size_bytes), _size),
        "Peak memory": plain(MEGABYTES, memory, "peak_memory_mb"),
    }
    if summary.speedup_over_unoptimized is not None:
        rows["Gain over unoptimized"] = row(
            "", lambda model: Figure(TIMES.show(model.speedup_over_unoptimized))
        )
    return rows


def baseline_setting(report: Report) -> str:
    if report.options.get("target") in ("openvino", "tensorrt"):
        return "in the same runtime"
    return "with ONNX Runtime's default optimizations"


def comparison_footnote(report: Report) -> str:
    kind = "generated input" if report.samples.generated else "evaluation sample"
    reference = "A, both" if report.kind == "comparison" else "the original"
    speed = (
        f"Speed-up is over {reference} {baseline_setting(report)}, on "
        f"{count(report.environment.threads, 'thread')}."
        if report.summary.optimized_ms is not None
        else NOT_TIMED
    )
    samples = count(report.summary.fidelity.samples, kind)
    return f"{speed} Fidelity is on {samples}. Ranges are 95% intervals."


def timed_at(report: Report) -> str:
    """A sentence, or nothing where nothing was timed."""
    shapes = input_shapes(each.shapes for each in report.shapes)
    if len(report.shapes) > 1:
        return f"Latencies are the mean over {len(report.shapes)} calls, at {shapes}."
    return shapes and f"Timed at {shapes}."


def sqnr_text(fidelity: Fidelity, sqnr_db: float) -> str:
    """Of the model, or of one of its outputs or samples."""
    is_non_finite = fidelity.non_finite_outputs and sqnr_db <= -MAX_DB
    return NON_FINITE if is_non_finite else DECIBELS.show(sqnr_db)


def measured(fidelity: Fidelity) -> dict[str, Estimate]:
    """Its metrics, less the SQNR of a model that has no float output to measure it on."""
    unmeasured = () if fidelity.has_float_output else ("sqnr_db",)
    return {name: each for name, each in fidelity.metrics.items() if name not in unmeasured}


def metric_label(name: str) -> str:
    return METRICS[name][0] if name in METRICS else name


def metric_figure(name: str, fidelity: Fidelity) -> Figure:
    estimate = measured(fidelity).get(name)
    if estimate is None:
        return Figure(MISSING)
    if name == "sqnr_db" and estimate.value <= -MAX_DB:
        return Figure(sqnr_text(fidelity, estimate.value))
    unit = METRICS[name][1] if name in METRICS else Unit()
    value = unit.show_beside(100, estimate.value) if unit is PERCENT else unit.show(estimate.value)
    return Figure(value, unit.span(estimate.interval), unit.suffix)


def leading_metric(task: str, fidelity: Fidelity) -> str | None:
    """The one metric that says most about this task."""
    metrics = measured(fidelity)
    if fidelity.non_finite_outputs and "sqnr_db" in metrics:
        return "sqnr_db"
    wanted = (_TASK_METRICS.get(task), "sqnr_db", *metrics)
    return next((name for name in wanted if name in metrics), None)


def candidate_metrics(report: Report) -> dict[str, str]:
    """The metrics that tell candidates apart, with their labels: SQNR, and the task's own."""
    fidelities = [candidate.fidelity for candidate in report.candidates]
    names = [leading_metric(task, one) for task in ("generic", report.task) for one in fidelities]
    return {name: metric_label(name) for name in names if name}


def worst_samples(fidelity: Fidelity) -> list[tuple[str, float]]:
    return [(one.name, one.sqnr_db) for one in fidelity.worst_samples if one.sqnr_db < LOSSLESS_DB]


def speedup_figure(model: ModelSummary) -> Figure:
    if model.speedup_ci == (1, 1):
        return Figure(TIMES.show(model.speedup), "the same model")
    return Figure(TIMES.show(model.speedup), TIMES.span(model.speedup_ci), TIMES.suffix)


def _size(model: ModelSummary) -> Figure:
    return Figure(file_size(model.size_bytes), f"{model.size_ratio:.0%}")
