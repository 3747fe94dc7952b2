"""What two jobs have in common and where they differ, without claiming more than was measured."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fusewright.app.web.wording import shown_options
from fusewright.optimizer import artifacts, text
from fusewright.optimizer.report import Layer, ModelSummary, Regression, Report
from fusewright.optimizer.reporting.render import figures, precisions
from fusewright.optimizer.reporting.render.charts import Axis
from fusewright.optimizer.reporting.render.figures import Figure
from fusewright.store import tables
from fusewright.store.views import Job, without_secrets


@dataclass(frozen=True)
class Side:
    job: Job
    row: tables.Job
    report: Report


@dataclass(frozen=True)
class Row:
    label: str
    a: Figure
    b: Figure
    change: str = ""


@dataclass(frozen=True)
class Bar:
    label: str
    series: str
    model: ModelSummary


@dataclass(frozen=True)
class PairedTiming:
    """One of the jobs had the other as its gate's baseline, and so timed both in turns."""

    newer: str
    baseline: str
    model: str
    regression: Regression


@dataclass(frozen=True)
class SideBySide:
    a: Side
    b: Side
    untimed: list[str]
    """The letters of those that a stand-in judged."""
    unlike: list[str]
    """What differed while they were timed, beyond the moment."""
    judged_on: str
    paired: PairedTiming | None
    timeable: list[str]
    """The models that both delivered as one file, if they take the same inputs."""
    results: dict[str, list[Row]]
    bars: list[Bar]
    axis: Axis
    setup: list[Row]
    layers: list[tuple[Layer, Layer]]
    """Those of one name."""


class _File(Figure):
    """Its name, over its size and hash."""


def side_by_side(a: Side, b: Side) -> SideBySide:
    sides = (("A", a), ("B", b))
    bars = [
        Bar(f"{letter} · {label}", series, model)
        for name, series in ((artifacts.MODEL, "portable"), (artifacts.NATIVE_MODEL, "native"))
        for letter, side in sides
        for label in [figures.model_label(side.report, name)]
        if (model := figures.delivered_models(side.report).get(label)) and model.speedup
    ]
    ends = [end for bar in bars for end in bar.model.speedup_ci or [bar.model.speedup or 0]]
    of_a, of_b = ({(e.part, e.name): e for e in side.report.layers} for side in (a, b))
    return SideBySide(
        a=a,
        b=b,
        untimed=[letter for letter, side in sides if side.report.summary.speedup is None],
        unlike=[name for name, of in _CONDITIONS.items() if of(a.report) != of(b.report)],
        judged_on=_judged_on(a, b),
        paired=_paired(b, a, "B", "A") or _paired(a, b, "A", "B"),
        timeable=_timeable(a, b),
        results=_results(a.report, b.report),
        bars=bars,
        axis=Axis.covering([0, 1, *ends]),
        setup=_setup(a, b),
        layers=[(of_a[key], layer) for key, layer in of_b.items() if key in of_a],
    )


_CONDITIONS: dict[str, Callable[[Report], object]] = {
    "CPUs": lambda report: report.environment.cpu,
    "numbers of threads": lambda report: report.environment.threads,
    "input shapes": lambda report: [each.shapes for each in report.shapes],
    "targets": lambda report: report.options.get("target"),
    "versions of ONNX Runtime": lambda report: report.environment.onnxruntime,
}


def _judged_on(a: Side, b: Side) -> str:
    """Generated inputs follow each model's own shapes, so they are never called the same."""
    match a.report.samples.generated, b.report.samples.generated:
        case True, True:
            return "inputs that each job generated for itself"
        case True, False:
            return "generated inputs for A, and real samples for B"
        case False, True:
            return "real samples for A, and generated inputs for B"
    is_as_many = a.report.samples.evaluation == b.report.samples.evaluation
    return "the same samples" if is_as_many and _samples(a) == _samples(b) else "different samples"


def _samples(side: Side) -> object:
    row, options = side.row, side.report.options
    if row.evaluation:
        return row.evaluation.sha256, options.get("preprocess")
    # Without a file of their own, the seed decides which are held out.
    split: object = side.report.seed
    if split is None:  # An older report does not say which seed a plan brought.
        split = row.plan_sha256 or options.get("seed")
    return row.calibration and row.calibration.sha256, split, options.get("preprocess")


def _paired(side: Side, other: Side, letter: str, other_letter: str) -> PairedTiming | None:
    regression = side.report.regression
    if regression and regression.percent and side.row.baseline_id == other.job.id:
        model = figures.model_label(side.report, regression.artifact)
        return PairedTiming(letter, other_letter, model, regression)
    return None


def _timeable(a: Side, b: Side) -> list[str]:
    first, second = ({tensor.name for tensor in side.report.model.inputs} for side in (a, b))
    return [
        name for name in artifacts.MODELS if first == second and _has(a, name) and _has(b, name)
    ]


def _has(side: Side, model: str) -> bool:
    names = {artifact.name for artifact in side.job.artifacts}
    # Alone, it would lack the tokenizer and the configuration that its samples need.
    return model in names and artifacts.weights_of(model) not in names and not side.report.files


def _results(a: Report, b: Report) -> dict[str, list[Row]]:
    def heading(name: str) -> str:
        labels = dict.fromkeys(figures.model_label(report, name) for report in (a, b))
        return text.series([*labels])

    results = {heading(artifacts.MODEL): _rows(b.task, a.summary, b.summary)}
    if a.summary.native or b.summary.native:
        results[heading(artifacts.NATIVE_MODEL)] = _rows(b.task, a.summary.native, b.summary.native)
    of_a, of_b = ({part.name: part.summary for part in report.parts} for report in (a, b))
    for name in of_a | of_b:
        results[f"{name} alone, on held-out samples"] = _rows(
            b.task, of_a.get(name), of_b.get(name)
        )
    return results


def _rows(task: str, a: ModelSummary | None, b: ModelSummary | None) -> list[Row]:
    def row(label: str, figure: Callable[[ModelSummary], Figure], change: str = "") -> Row:
        first, second = (figure(model) if model else Figure("not delivered") for model in (a, b))
        return Row(label, first, second, change)

    def metric(name: str) -> Row:
        return row(
            figures.metric_label(name),
            lambda model: figures.metric_figure(name, model.fidelity),
            _metric_change(name, a, b),
        )

    def latency(model: ModelSummary) -> Figure:
        before = f"from {text.MILLISECONDS.show(model.baseline_ms)}" if model.baseline_ms else ""
        return Figure(text.MILLISECONDS.show(model.optimized_ms), before)

    models = [model for model in (a, b) if model]
    phases = {figures.phase_label(p): p.name for m in models for p in figures.named_phases(m)}
    unpaired = "not paired" if a and b and a.speedup and b.speedup else ""
    return [
        row("Speed-up", figures.speedup_figure, unpaired),
        *(row(label, partial(figures.phase_figure, phases[label]), unpaired) for label in phases),
        row("Latency, p50", latency, unpaired),
        *map(metric, figures.metric_names(task, models)),
        row("File size", lambda m: Figure(text.file_size(m.size_bytes)), _size_change(a, b)),
        row("Peak memory", lambda model: Figure(text.MEGABYTES.show(model.peak_memory_mb))),
    ]


def _size_change(a: ModelSummary | None, b: ModelSummary | None) -> str:
    if not (a and b and a.size_bytes):
        return ""
    return "the same" if a.size_bytes == b.size_bytes else f"{b.size_bytes / a.size_bytes - 1:+.1%}"


def _metric_change(name: str, a: ModelSummary | None, b: ModelSummary | None) -> str:
    first, second = (model and figures.measured(model.fidelity).get(name) for model in (a, b))
    if not (first and second):
        return ""
    if first.value == second.value:
        return "the same"
    if first.interval[0] <= second.interval[1] and second.interval[0] <= first.interval[1]:
        return "intervals overlap"
    return "higher" if second.value > first.value else "lower"


def _setup(a: Side, b: Side) -> list[Row]:
    first, second = _facts(a), _facts(b)
    default = Figure("default")
    return [
        Row(label, *values, "differs" if _essence(values[0]) != _essence(values[1]) else "")
        for label in first | second
        for values in [(first.get(label, default), second.get(label, default))]
    ]


def _essence(fact: Figure) -> object:
    """A file under another name is the same file."""
    return fact.detail if isinstance(fact, _File) else fact


def _facts(side: Side) -> dict[str, Figure]:
    report, row = side.report, side.row
    options = shown_options(without_secrets(side.job.options))
    return {
        "Model": _file(row.model),
        "Calibration samples": _file(row.calibration),
        "Evaluation samples": _file(row.evaluation),
        "Layers": Figure(precisions.count_by_precision(report.layers) or "none"),
        "CPU": Figure(report.environment.cpu, text.count(report.environment.threads, "thread")),
        "Timed at": Figure(text.input_shapes(each.shapes for each in report.shapes) or "not timed"),
        "ONNX Runtime": Figure(report.environment.onnxruntime),
        "Task": Figure(report.task),
        **{name: Figure(value) for name, value in options.items()},
    }


def _file(file: tables.Upload | None) -> Figure:
    if file is None:
        return Figure("none")
    return _File(file.name, f"{text.file_size(file.size)} · {file.sha256[:8]}")
