"""Where the form puts each option, and in what words. One that is missing here still appears."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from fusewright.app.web.option_fields import Field, every_field

_METRICS = {
    "min_sqnr_db": ("Minimum SQNR", "dB", "Signal over error, for the worst output"),
    "min_agreement": ("Minimum agreement", "%", "Answers that match the original's"),
    "max_top1_drop": ("Maximum top-1 drop", "points", "Needs labels in the samples"),
    "min_cosine": ("Minimum cosine", "", "For embeddings, up to 1"),
    "min_mask_iou": ("Minimum mask IoU", "", "For segmentation, up to 1"),
    "min_box_f1": ("Minimum box F1", "", "For detection, up to 1"),
    "min_rank_correlation": ("Minimum rank correlation", "", "For ranking, up to 1"),
    "max_kl": ("Maximum KL divergence", "nats", "For language models, a token"),
    "max_wer": ("Maximum word error rate", "%", "Against the original's transcripts"),
    "max_spectral_db": ("Maximum spectral distance", "dB", "For models that make sound"),
}
# A label, a unit and a hint.
_WORDS = {
    "precision": ("Precision", "", ""),
    "target": ("Target", "", "Where the model will run"),
    "task": ("Task", "", "Picks the metrics and the default budget"),
    "name": ("Name", "", "Jobs of one name form a history"),
    "version": ("Version", "", "A release, a commit or a build number"),
    **{f"{part}.{key}": words for part in ("accuracy", "gate") for key, words in _METRICS.items()},
    "gate.min_speedup": ("Minimum speed-up", "x", "On the lower end of its interval"),
    "gate.max_latency_ms": ("Maximum latency", "ms", "The median, on the worker"),
    "gate.max_size_mb": ("Maximum file size", "MB", ""),
    "gate.baseline_job": ("Baseline job", "", "An earlier job's id; both are timed together"),
    "gate.max_regression_pct": ("Maximum regression", "%", "How much slower than the baseline"),
    "gate.artifact": ("Model that is judged", "", ""),
    "threads": ("Threads", "", "As many as in production"),
    "shapes": ("Input shapes", "", "JSON: the shapes to time at, or a list of such"),
    "batch_size": ("Batch size", "", "Samples in a timed call, unless you give shapes"),
    "state": ("State", "", "JSON: by output, the input that it feeds next"),
    "real_hardware": ("Wait for real hardware", "", "Accept no stand-in for the target"),
    "outputs": ("Outputs to keep", "", "Names, with commas between"),
    "native": ("Build the native model", "", "A second model, which uses Fusewright's kernels"),
    "platforms": ("Further platforms", "", "The job also delivers their kernel libraries"),
    "runtime_version": ("ONNX Runtime release", "", "The one that you deploy on, as in 1.23"),
    "calibration_method": ("Calibration method", "", "How ranges are chosen"),
    "exclude": ("Keep in float", "", "Node names, patterns or op types, with commas between"),
    "time_budget_s": ("Time budget", "s", "The search then delivers its best so far"),
    "seed": ("Seed", "", "Decides which samples are held out"),
    "point": (
        "Point of the frontier",
        "",
        "Its number; attach that job's frontier.json as the plan",
    ),
    "preprocess.preset": ("Preset", "", "The other fields override it"),
    "preprocess.size": ("Size", "px", "One side, or height and width"),
    "preprocess.resize": ("Resize filter", "", ""),
    "preprocess.crop": ("Centre crop", "", "The share that is kept, up to 1"),
    "preprocess.mean": ("Mean", "", "One, or one a channel, on pixels from 0 to 1"),
    "preprocess.std": ("Standard deviation", "", "One, or one a channel"),
    "preprocess.channel_order": ("Channel order", "", ""),
    "preprocess.sample_rate": ("Sample rate", "Hz", "The rate that the model hears"),
    "preprocess.frame": ("Frame", "samples", "How much sound a stream takes in one step"),
    "preprocess.hop": ("Hop", "samples", "From one frame's start to the next"),
    "include_samples": (
        "Show samples in the results",
        "",
        "Whoever can read the report or check.npz then sees a few of them",
    ),
    "tags": ("Tags", "", "With commas between"),
    "webhook": ("Webhook", "", "The service posts there when the job ends"),
}
_PLACEHOLDERS = {
    "task": "Recognized",
    "state": '{"state_out": "state"}',
    "shapes": '{"input": [1, 3, 224, 224]}',
    "outputs": "All",
    "runtime_version": "The worker's",
    "preprocess.preset": "None",
    "webhook": "https://",
}
CHOICES = {
    "precision": {
        "auto": "The fastest within the budget",
        "fp32": "Lossless fusion only",
        "int8": "8-bit, even where it is slower",
        "fp16": "Half-size floats",
        "int4": "4-bit weights, where the budget allows",
    },
    "platforms": {
        "linux-x86_64": "Linux, x86",
        "linux-aarch64": "Linux, Arm",
        "macos-arm64": "macOS",
        "windows-x86_64": "Windows",
    },
    "target": {
        "cpu": "Any CPU, with ONNX Runtime",
        "x86-vnni": "x86 with VNNI",
        "arm64": "64-bit Arm",
        "openvino": "OpenVINO",
        "tensorrt": "TensorRT",
    },
}

_FIRST = ("precision", "target", "task", "name", "version")
# A title, a lead, and how the paths of its options begin. The last takes all that are left.
_FOLDS = {
    "accuracy": ("Accuracy budget", "How far the result may stray", ("accuracy.",)),
    "gate": (
        "Gate",
        "What a pipeline demands of the result",
        (
            *("gate.min_speedup", "gate.max_latency_ms", "gate.max_size_mb", "gate.artifact"),
            *("gate.baseline_job", "gate.max_regression_pct", "gate."),
        ),
    ),
    "timing": (
        "Timing and outputs",
        "Threads, shapes, batches, state, the outputs to keep, real hardware",
        ("threads", "outputs", "shapes", "batch_size", "state", "real_hardware"),
    ),
    "deployment": (
        "Deployment",
        "The runtime's release, other machines, samples in the results",
        ("runtime_version", "include_samples", "platforms"),
    ),
    "search": (
        "Search",
        "Its time, layers to leave alone, a saved plan",
        ("time_budget_s", "calibration_method", "exclude", "seed", "native", "point"),
    ),
    "images": ("Images and sound", "How their files become tensors", ("preprocess.",)),
    "rest": ("Tags and webhook", "To find the job, and to hear of its end", ("tags", "")),
}
_ONLY_FOR_OPTIMIZING = (
    *("precision", "target", "real_hardware", "native", "calibration_method", "exclude"),
    *("gate.baseline_job", "gate.artifact", "platforms", "point"),
)


@dataclass(frozen=True)
class Fold:
    id: str
    title: str
    lead: str
    fields: list[Field]


@dataclass(frozen=True)
class FormLayout:
    route: str
    first: list[Field]
    folds: list[Fold]

    @property
    def fields(self) -> list[Field]:
        return [*self.first, *(field for fold in self.folds for field in fold.fields)]


def _worded(field: Field) -> Field:
    label, unit, hint = _WORDS.get(field.path, (field.label, "", field.hint))
    default = f"{field.default:g}" if field.kind == "number" and field.default is not None else ""
    placeholder = _PLACEHOLDERS.get(field.path, default)
    return replace(field, label=label, unit=unit, hint=hint, placeholder=placeholder)


def _lay_out(route: str, without: Collection[str] = (), **leads: str) -> FormLayout:
    left = {path: _worded(field) for path, field in every_field().items() if path not in without}

    def take(beginnings: tuple[str, ...]) -> list[Field]:
        return [left.pop(p) for start in beginnings for p in list(left) if p.startswith(start)]

    first = [left.pop(path) for path in _FIRST if path in left]
    folds = [
        Fold(name, title, leads.get(name, lead), take(beginnings))
        for name, (title, lead, beginnings) in _FOLDS.items()
    ]
    return FormLayout(route, first, folds)


OPTIMIZATION = _lay_out("/v1/jobs")
COMPARISON = _lay_out(
    "/v1/comparisons",
    _ONLY_FOR_OPTIMIZING,
    timing="Threads, shapes, batches, state, the outputs to keep",
    deployment="The runtime's release, samples in the results",
    search="Its time and seed",
)
