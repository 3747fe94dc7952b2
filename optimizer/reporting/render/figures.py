"""A report's main figures in words, shared by the terminal, the HTML and the Markdown."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fusewright.optimizer import artifacts
from fusewright.optimizer.report import (
    MAX_DB,
    OF_ORIGINAL,
    ORIGINAL,
    Candidate,
    Estimate,
    Fidelity,
    ModelSummary,
    Part,
    PhaseTiming,
    Report,
)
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
    shape_groups,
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
    "rank_correlation": ("Rank correlation", Unit("", 4)),
    "kl": ("KL divergence", Unit("", 4)),
    "perplexity": ("Perplexity", Unit("", 2)),
    "wer": ("Word error rate", PERCENT),
    "true_wer": ("True word error rate", PERCENT),
    "spectral_db": ("Spectral distance", Unit(" dB", 2)),
    "same_length": ("Same length", PERCENT),
}
# The first that was measured leads.
_TASK_METRICS = {
    "classification": ("agreement",),
    "embedding": ("cosine",),
    "segmentation": ("mask_iou",),
    "detection": ("box_f1",),
    "ranking": ("rank_correlation",),
    "text-generation": ("wer", "kl"),
    "speech-recognition": ("wer", "kl"),
    "audio-synthesis": ("spectral_db",),
}
# Where one of these leads, the SQNR is only reported: a good sound may have 0 dB.
OWN_METRICS = ("wer", "kl", "spectral_db", "rank_correlation", "cosine")
# A model in parts has no file of these names. They stand for all its parts together.
SETS = {artifacts.MODEL: "portable set", artifacts.NATIVE_MODEL: "native set"}
PART_COLUMNS = ("Outcome", "Speed-up", "Native", "File size")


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


def held_back(report: Report) -> list[str]:
    return [report.held_back.cause, report.held_back.remedy] if report.held_back else []


def other_warnings(report: Report) -> list[str]:
    """Those that do not stand at the top already."""
    return [warning for warning in report.warnings if warning not in report.cautions]


def model_label(report: Report, name: str) -> str:
    return model_labels(report).get(name, name)


def model_labels(report: Report) -> dict[str, str]:
    """Where they are no artifacts' names. A comparison files B as model.onnx."""
    if report.kind == "comparison":
        return {ORIGINAL: "A", artifacts.MODEL: "B"}
    return SETS if report.parts else {}


def model_phrase(report: Report, name: str) -> str:
    """A delivered model within a sentence."""
    return f"the {SETS[name]}" if report.parts and name in SETS else name


def column_names(report: Report) -> list[str]:
    """The headings for the rows of `comparison`."""
    return [model_label(report, ORIGINAL), *delivered_models(report)]


def delivered_models(report: Report) -> dict[str, ModelSummary]:
    """By label."""
    models = {artifacts.MODEL: report.summary, artifacts.NATIVE_MODEL: report.summary.native}
    return {model_label(report, name): model for name, model in models.items() if model}


def comparison(report: Report) -> dict[str, list[Figure]]:
    """By row label: the original's figure, then that of each delivered model."""
    summary, models = report.summary, delivered_models(report).values()
    memory = report.candidates[0].peak_memory_mb if report.candidates else None

    def row(original: str, figure: Callable[[ModelSummary], Figure]) -> list[Figure]:
        return [Figure(original), *map(figure, models)]

    def plain(unit: Unit, original: float | None, field: str) -> list[Figure]:
        return row(unit.show(original), lambda model: Figure(unit.show(getattr(model, field))))

    def metric(name: str) -> list[Figure]:
        cells = [metric_figure(name, model.fidelity) for model in models]
        # Only in a comparison was the first model judged on the very same samples.
        if name == "top1" and report.kind == "comparison" and report.candidates:
            return [metric_figure(name, report.candidates[0].fidelity), *cells]
        return [original_figure(name, summary.fidelity), *cells]

    def phase(timed: PhaseTiming) -> list[Figure]:
        before = _pace(timed.baseline_tokens_per_s, timed.baseline_ms)
        return row(before, lambda model: phase_figure(timed.name, model))

    rows = {
        "Speed-up": row("", speedup_figure),
        **{phase_label(each): phase(each) for each in named_phases(summary)},
        "Latency, p50": plain(MILLISECONDS, summary.baseline_ms, "optimized_ms"),
        "Latency, p95": plain(MILLISECONDS, summary.baseline_p95_ms, "optimized_p95_ms"),
        **{metric_label(name): metric(name) for name in metric_names(report.task, models)},
        "File size": row(file_size(report.model.size_bytes), _size),
        "Peak memory": plain(MEGABYTES, memory, "peak_memory_mb"),
    }
    if summary.speedup_over_unoptimized is not None:
        rows["Gain over unoptimized"] = row(
            "", lambda model: Figure(TIMES.show(model.speedup_over_unoptimized))
        )
    return rows


def parts(report: Report) -> list[tuple[str, list[Figure]]]:
    """Each part's name, and its figures under PART_COLUMNS."""

    def row(part: Part) -> list[Figure]:
        summary = part.summary
        native = TIMES.show(summary.native.speedup) if summary.native else "none"
        speedup = Figure(TIMES.show(summary.speedup))
        return [Figure(summary.outcome), speedup, Figure(native), _size(summary)]

    return [(part.name, row(part)) for part in report.parts]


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
    if is_a_request(report.summary):
        calls = "; ".join(map(_calls_of, report.summary.phases))
        return f"Latencies are of a whole request: {calls}."
    shapes = input_shapes(each.shapes for each in report.shapes)
    if len(report.shapes) > 1:
        return f"Latencies are the mean over {len(report.shapes)} calls, at {shapes}."
    return shapes and f"Timed at {shapes}."


def is_a_request(model: ModelSummary) -> bool:
    """Whether its latency is a sum of calls, and not their mean."""
    return bool(model.phases) and not math.isclose(
        sum(phase.weight for phase in model.phases), 1, abs_tol=0.01
    )


def named_phases(model: ModelSummary) -> list[PhaseTiming]:
    """Those of a decoder, which get a row each. A plain model's calls get none."""
    has_tokens = any(phase.optimized_tokens_per_s for phase in model.phases)
    return model.phases if has_tokens or is_a_request(model) else []


def phase_label(phase: PhaseTiming) -> str:
    return phase.name.capitalize() + (", tokens/s" if phase.optimized_tokens_per_s else "")


def phase_figure(name: str, model: ModelSummary) -> Figure:
    for phase in model.phases:
        if phase.name == name:
            pace = _pace(phase.optimized_tokens_per_s, phase.optimized_ms)
            return Figure(pace, TIMES.show(phase.speedup))
    return Figure(MISSING)


def transcript_rows(report: Report) -> list[tuple[str, str, str]]:
    """A sample, a model and what it wrote: two rows for each sample, the original's first."""
    return [
        row
        for label, model in delivered_models(report).items()
        for each in model.fidelity.transcripts
        for row in (
            (each.name, model_label(report, ORIGINAL), each.original),
            ("", label, each.optimized),
        )
    ]


def sqnr_text(fidelity: Fidelity, sqnr_db: float) -> str:
    """Of the model, or of one of its outputs or samples."""
    is_non_finite = fidelity.non_finite_outputs and sqnr_db <= -MAX_DB
    return NON_FINITE if is_non_finite else DECIBELS.show(sqnr_db)


def measured(fidelity: Fidelity) -> dict[str, Estimate]:
    """Its metrics, less the SQNR of a model that has no float output to measure it on."""
    unmeasured = () if fidelity.has_float_output else ("sqnr_db",)
    return {name: each for name, each in fidelity.metrics.items() if name not in unmeasured}


def metric_names(task: str, models: Iterable[ModelSummary]) -> list[str]:
    """Those that get a row, the task's own first."""
    fidelities = [model.fidelity for model in models]
    names = [own_metric(task, each) for each in fidelities]
    names += [name for each in fidelities for name in each.metrics]
    return [name for name in dict.fromkeys(names) if name and not name.endswith(OF_ORIGINAL)]


def metric_unit(name: str) -> Unit:
    name = name.removesuffix(OF_ORIGINAL)
    return METRICS[name][1] if name in METRICS else Unit()


def original_figure(name: str, fidelity: Fidelity) -> Figure:
    """Blank, unless the original has a figure of its own, as a perplexity."""
    key = name + OF_ORIGINAL
    return metric_figure(key, fidelity) if key in fidelity.metrics else Figure("")


def metric_label(name: str) -> str:
    return METRICS[name][0] if name in METRICS else name


def metric_figure(name: str, fidelity: Fidelity) -> Figure:
    estimate = measured(fidelity).get(name)
    if estimate is None:
        return Figure(MISSING)
    if name == "sqnr_db" and estimate.value <= -MAX_DB:
        return Figure(sqnr_text(fidelity, estimate.value))
    unit = metric_unit(name)
    value = unit.show_beside(100, estimate.value) if unit is PERCENT else unit.show(estimate.value)
    return Figure(value, unit.span(estimate.interval), unit.suffix)


def leading_metric(task: str, fidelity: Fidelity) -> str | None:
    """The one metric that says most about this task."""
    metrics = measured(fidelity)
    if fidelity.non_finite_outputs and "sqnr_db" in metrics:
        return "sqnr_db"
    wanted = (*_TASK_METRICS.get(task, ()), "sqnr_db", *metrics)
    return next((name for name in wanted if name in metrics), None)


def own_metric(task: str, fidelity: Fidelity) -> str | None:
    """The leading one, if it takes the place of the SQNR."""
    name = leading_metric(task, fidelity)
    return name if name in OWN_METRICS else None


def candidate_metrics(task: str, candidates: Iterable[Candidate]) -> dict[str, str]:
    """The metrics that tell candidates apart, with their labels: SQNR, and the task's own."""
    fidelities = [candidate.fidelity for candidate in candidates]
    names = [own_metric(task, one) for one in fidelities]
    names += [leading_metric(each, one) for each in ("generic", task) for one in fidelities]
    return {name: metric_label(name) for name in names if name}


def worst_samples(fidelity: Fidelity) -> list[tuple[str, float]]:
    return [(one.name, one.sqnr_db) for one in fidelity.worst_samples if one.sqnr_db < LOSSLESS_DB]


def speedup_figure(model: ModelSummary) -> Figure:
    if model.speedup_ci == (1, 1):
        return Figure(TIMES.show(model.speedup), "the same model")
    return Figure(TIMES.show(model.speedup), TIMES.span(model.speedup_ci), TIMES.suffix)


def _pace(tokens_per_s: float | None, milliseconds: float) -> str:
    return Unit().show(tokens_per_s) if tokens_per_s else MILLISECONDS.show(milliseconds)


def _calls_of(phase: PhaseTiming) -> str:
    """With its first inputs alone, since a decoder has dozens."""
    times = "" if phase.weight == 1 else f"{phase.weight:g} steps of "
    return f"{times}{phase.name} at {', '.join(shape_groups(phase.shapes)[:2])}"


def _size(model: ModelSummary) -> Figure:
    return Figure(file_size(model.size_bytes), f"{model.size_ratio:.0%}")
