"""Plain flags for the common options. Their values are checked where the options are."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

if TYPE_CHECKING:
    from optimizer.options import Options

OptionsJson = Annotated[
    str | None,
    Option("--options", metavar="JSON", help="Any options, as an object. Flags override them."),
]
Precision = Annotated[
    str | None,
    Option(metavar="NAME", help="auto (default: the fastest within the budget), fp32 or int8."),
]
Task = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="generic, classification, embedding, segmentation or detection: "
        "picks the metrics and the default budget.",
    ),
]
Native = Annotated[
    bool | None,
    Option("--native/--no-native", help="Also build the model that uses our kernels (default)."),
]
Threads = Annotated[int | None, Option(metavar="N", help="Threads for timing (default 1).")]
Preprocess = Annotated[
    str | None, Option(metavar="PRESET", help="For images: imagenet, inception or yolo.")
]
CalibrationMethod = Annotated[
    str | None, Option(metavar="NAME", help="auto (default), minmax, percentile, entropy or mse.")
]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="NODE", help="A node name, pattern or op type to keep in float. Repeatable."),
]
MinSqnrDb = Annotated[float | None, Option(metavar="DB", help="Budget: the lowest SQNR.")]
MinAgreement = Annotated[
    float | None, Option(metavar="PERCENT", help="Budget: the lowest top-1 agreement.")
]
MaxTop1Drop = Annotated[
    float | None, Option(metavar="POINTS", help="Budget: the most top-1 to lose. Needs labels.")
]
MinCosine = Annotated[float | None, Option(metavar="X", help="Budget: the lowest cosine.")]
MinMaskIou = Annotated[float | None, Option(metavar="X", help="Budget: the lowest mask IoU.")]
MinBoxF1 = Annotated[float | None, Option(metavar="X", help="Budget: the lowest box F1.")]
MinSpeedup = Annotated[
    float | None, Option(metavar="X", help="Gate: the lowest speed-up, on its lower bound.")
]
MaxLatencyMs = Annotated[float | None, Option(metavar="MS", help="Gate: the highest latency.")]
MaxSizeMb = Annotated[float | None, Option(metavar="MB", help="Gate: the largest file.")]
TimeBudgetS = Annotated[
    float | None, Option(metavar="SECONDS", help="The search stops there (default 600).")
]
Seed = Annotated[int | None, Option(metavar="N", help="Decides how samples are split (default 0).")]


def options_from(options_json: str | None, parameters: Mapping[str, Any]) -> "Options":
    """Lay a command's flags over its `--options`. Raises InvalidOptionsError.

    A parameter that is named like an option, or like a limit of the budget or the gate, sets it.
    """
    from optimizer.options import Accuracy, GateOptions, Options, decode_options, parse_options

    merged = dict(decode_options(options_json or ""))
    for name, value in parameters.items():
        if value is None or value == () or value == []:
            continue
        if name in Options.model_fields:
            merged[name] = value
        elif name in GateOptions.model_fields:
            section = "accuracy" if name in Accuracy.model_fields else "gate"
            # What is no object stays as it is, for `parse_options` to refuse.
            if isinstance(limits := merged.get(section, {}), Mapping):
                merged[section] = {**limits, name: value}
    return parse_options(merged)
