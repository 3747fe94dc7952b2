"""The flags that several commands share. Their values are checked where the options are."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

if TYPE_CHECKING:
    from fusewright.optimizer.options import Options


def path(text: str) -> Path:
    """An unset shell variable would otherwise name the working folder."""
    if not text:
        raise BadParameter("The path is empty. Is a variable unset?")
    return Path(text)


Evaluation = Annotated[
    Path | None,
    Option(
        metavar="PATH",
        parser=path,
        help="Samples that judge the result: a file or a folder.",
    ),
]


@dataclass(frozen=True)
class Inputs:
    """The files of an optimization."""

    model: Annotated[
        Path,
        Argument(
            metavar="MODEL",
            parser=path,
            help="An .onnx file, or the folder that an exporter wrote, or an archive of it.",
        ),
    ]
    calibration: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            parser=path,
            help="Samples to fit to: .npz, text, or a folder or archive of images or sounds.",
        ),
    ] = None
    evaluation: Evaluation = None
    plan: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            parser=path,
            help="An earlier plan.json, or its folder, to skip the search.",
        ),
    ] = None


@dataclass(frozen=True)
class Building:
    """The options that only an optimization has."""

    precision: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="auto (default: the fastest within the budget), fp32, fp16, int8 or int4.",
        ),
    ] = None
    target: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Where the model will run: cpu (default), x86-vnni, arm64, openvino or tensorrt.",
        ),
    ] = None
    real_hardware: Annotated[
        bool | None, Option("--real-hardware", help="Accept no stand-in for the target.")
    ] = None
    native: Annotated[
        bool | None,
        Option(
            "--native/--no-native", help="Also build the model that uses our kernels (default)."
        ),
    ] = None
    platforms: Annotated[
        list[str] | None,
        Option(
            "--platform",
            metavar="NAME",
            help="Also deliver the kernels for linux-x86_64, linux-aarch64, macos-arm64 or "
            "windows-x86_64. Repeatable.",
        ),
    ] = None
    calibration_method: Annotated[
        str | None,
        Option(metavar="NAME", help="auto (default), minmax, percentile, entropy or mse."),
    ] = None
    exclude: Annotated[
        list[str] | None,
        Option(
            metavar="NODE", help="A node name, pattern or op type to keep in float. Repeatable."
        ),
    ] = None


@dataclass(frozen=True)
class Judging:
    """The options of an optimization and of a comparison alike."""

    options: Annotated[
        list[str] | None,
        Option(metavar="JSON", help="Any options, as an object. Flags override them."),
    ] = None
    task: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="generic, classification, embedding, segmentation, detection, ranking, "
            "text-generation, speech-recognition or audio-synthesis (default: recognized). "
            "Picks the metrics and the default budget.",
        ),
    ] = None
    runtime_version: Annotated[
        str | None, Option(metavar="X.YY", help="The ONNX Runtime that you deploy on, as in 1.23.")
    ] = None
    threads: Annotated[int | None, Option(metavar="N", help="Threads for timing (default 1).")] = (
        None
    )
    batch_size: Annotated[
        int | None, Option(metavar="N", help="How many samples share a call that is timed.")
    ] = None
    preprocess: Annotated[
        str | None, Option(metavar="PRESET", help="For images: imagenet, inception or yolo.")
    ] = None
    min_sqnr_db: Annotated[float | None, Option(metavar="DB", help="Budget: the lowest SQNR.")] = (
        None
    )
    min_agreement: Annotated[
        float | None, Option(metavar="PERCENT", help="Budget: the lowest top-1 agreement.")
    ] = None
    max_top1_drop: Annotated[
        float | None, Option(metavar="POINTS", help="Budget: the most top-1 to lose. Needs labels.")
    ] = None
    min_cosine: Annotated[float | None, Option(metavar="X", help="Budget: the lowest cosine.")] = (
        None
    )
    min_mask_iou: Annotated[
        float | None, Option(metavar="X", help="Budget: the lowest mask IoU.")
    ] = None
    min_box_f1: Annotated[float | None, Option(metavar="X", help="Budget: the lowest box F1.")] = (
        None
    )
    min_rank_correlation: Annotated[
        float | None, Option(metavar="X", help="Budget: the lowest rank correlation in a query.")
    ] = None
    max_kl: Annotated[
        float | None, Option(metavar="NATS", help="Budget: the highest KL divergence a token.")
    ] = None
    max_wer: Annotated[
        float | None,
        Option(metavar="PERCENT", help="Budget: the most word errors against the original."),
    ] = None
    max_spectral_db: Annotated[
        float | None, Option(metavar="DB", help="Budget: the largest distance between spectra.")
    ] = None
    min_speedup: Annotated[
        float | None, Option(metavar="X", help="Gate: the lowest speed-up, on its lower bound.")
    ] = None
    max_latency_ms: Annotated[
        float | None, Option(metavar="MS", help="Gate: the highest latency.")
    ] = None
    max_size_mb: Annotated[float | None, Option(metavar="MB", help="Gate: the largest file.")] = (
        None
    )
    max_regression_pct: Annotated[
        float | None,
        Option(metavar="PERCENT", help="Gate: how much slower than the baseline it may be."),
    ] = None
    time_budget_s: Annotated[
        float | None, Option(metavar="SECONDS", help="The search stops there (default 600).")
    ] = None
    seed: Annotated[
        int | None, Option(metavar="N", help="Decides how samples are split (default 0).")
    ] = None
    name: Annotated[
        str | None, Option(metavar="TEXT", help="What the model is called, across its versions.")
    ] = None
    version: Annotated[
        str | None, Option(metavar="TEXT", help="The model's version, such as a commit.")
    ] = None
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="TEXT", help="To find the job by. Repeatable.")
    ] = None


def options_from(judging: Judging, building: Building | None = None, **more: object) -> "Options":
    """Lay a command's flags over its `--options`. Raises InvalidOptionsError.

    Each flag is named like the option, or the limit of the budget or the gate, that it sets.
    """
    from fusewright.optimizer.errors import InvalidOptionsError
    from fusewright.optimizer.options import Accuracy, GateOptions, decode_options, parse_options

    given = vars(judging) | (vars(building) if building else {}) | more
    del given["options"]
    if len(judging.options or ()) > 1:
        raise InvalidOptionsError("--options is given more than once. Merge them into one object.")
    merged = dict(decode_options(judging.options[0] if judging.options else None))
    for name, value in given.items():
        if value is None or value == []:
            continue
        if name in GateOptions.model_fields:
            section = "accuracy" if name in Accuracy.model_fields else "gate"
            # What is no object stays as it is, for `parse_options` to refuse.
            if isinstance(limits := merged.get(section, {}), Mapping):
                merged[section] = {**limits, name: value}
            # The gate's limit of the same name would replace the flag's.
            if isinstance(gate := merged.get("gate"), Mapping) and name in gate:
                merged["gate"] = {**gate, name: value}
        else:
            merged[name] = value
    return parse_options(merged)
