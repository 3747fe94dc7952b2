"""What a user can ask for. Pydantic only, so that the API validates without loading onnx."""

import difflib
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from fusewright.optimizer.complaints import complaint
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.unique_keys import unique_keys

Precision = Literal["auto", "fp32", "int8", "fp16", "int4"]
Target = Literal["cpu", "x86-vnni", "arm64", "openvino", "tensorrt"]
Platform = Literal["linux-x86_64", "linux-aarch64", "macos-arm64", "windows-x86_64"]
Task = Literal[
    "generic",
    "classification",
    "embedding",
    "segmentation",
    "detection",
    "ranking",
    "text-generation",
    "speech-recognition",
    "audio-synthesis",
]
CalibrationMethod = Literal["auto", "minmax", "percentile", "entropy", "mse"]
Preset = Literal["imagenet", "inception", "yolo"]
# Any constraint also refuses text that is not valid Unicode, which could not be stored.
Name = Annotated[str, StringConstraints(min_length=1)]
InputShapes = dict[Name, list[NonNegativeInt]]
Label = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]

OLDEST_RUNTIME = "1.20"


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_mistakes(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key, value in given.items():
            if key not in cls.model_fields:
                raise ValueError(_describe_unknown(str(key), cls))
            if isinstance(value, bool) and cls.model_fields[key].annotation is not bool:
                # Pydantic would read `"min_agreement": true` as a limit of 1 percent.
                raise ValueError(f"'{key}' takes a value, not true or false")
        return given


class Accuracy(_Section):
    """Limits on how far a model may stray from the original. Each replaces its default."""

    min_sqnr_db: float | None = None
    min_agreement: float | None = Field(None, ge=0, le=100, description="Percent")
    max_top1_drop: float | None = Field(None, ge=0, le=100, description="Points; needs labels")
    min_cosine: float | None = Field(None, ge=-1, le=1)
    min_mask_iou: float | None = Field(None, ge=0, le=1)
    min_box_f1: float | None = Field(None, ge=0, le=1)
    min_rank_correlation: float | None = Field(None, ge=-1, le=1, description="Within a query")
    max_kl: float | None = Field(None, ge=0, description="Nats a token")
    max_wer: float | None = Field(
        None, ge=0, description="Percent of the words, against the original's transcripts"
    )
    max_spectral_db: float | None = Field(None, ge=0, description="Between log-mel spectra")

    @field_validator("min_agreement")
    @classmethod
    def _refuse_a_fraction(cls, percent: float | None) -> float | None:
        """Its neighbours are fractions, and as a percentage one would let any model pass."""
        if percent and percent <= 1:
            raise ValueError(f"it is a percentage, so write {100 * percent:g}, not {percent:g}")
        return percent


class GateOptions(Accuracy):
    """What a pipeline demands of the result, on top of the accuracy budget."""

    min_speedup: PositiveFloat | None = Field(None, description="On the interval's lower bound")
    max_latency_ms: PositiveFloat | None = None
    max_size_mb: PositiveFloat | None = None
    baseline_job: Label | None = Field(
        None, description="The id of an earlier job, whose model is timed together with this one"
    )
    max_regression_pct: float | None = Field(
        None, ge=0, description="How much slower than the baseline it may be; by default 5"
    )
    artifact: Literal["model.onnx", "model.native.onnx"] = "model.onnx"


class Preprocess(_Section):
    """How an image or a sound becomes a tensor.

    A field for images overrides the preset's, or else the model's `preprocessor_config.json`.
    """

    preset: Preset | None = None
    size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = Field(
        None, description="One side, or height and width; by default the model's own"
    )
    resize: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None
    crop: float | None = Field(None, gt=0, le=1, description="The centre share that is kept")
    mean: float | Annotated[list[float], Field(min_length=1)] | None = Field(
        None, description="On pixels scaled to [0, 1]"
    )
    std: PositiveFloat | Annotated[list[PositiveFloat], Field(min_length=1)] | None = None
    channel_order: Literal["rgb", "bgr"] | None = None
    sample_rate: int | None = Field(
        None, ge=1000, le=768_000, description="Hz; the rate at which the model takes sound"
    )
    frame: PositiveInt | None = Field(None, description="Samples of sound in one step of a stream")
    hop: PositiveInt | None = Field(
        None, description="Samples from one frame to the next; by default a frame"
    )


class Options(_Section):
    precision: Precision = "auto"
    target: Target = Field("cpu", description="Where the model will run")
    real_hardware: bool = Field(False, description="Accept no stand-in for the target")
    native: bool = Field(True, description="Also build the model that uses our kernels")
    platforms: list[Platform] = Field(
        [], description="Further machines to deliver the kernel library for"
    )
    runtime_version: str | None = Field(
        None, description="The ONNX Runtime to write for, verify on and time on, as in 1.23"
    )
    threads: int = Field(1, ge=1, le=256, description="Threads for timing")
    shapes: InputShapes | Annotated[list[InputShapes], Field(min_length=1, max_length=8)] | None = (
        Field(None, description="The input shapes to time at; by default a sample's")
    )
    outputs: Annotated[list[Name], Field(min_length=1)] | None = Field(
        None, description="The outputs to keep; by default all"
    )
    batch_size: int | None = Field(
        None, ge=1, le=1024, description="How many samples share a call that is timed"
    )
    task: Task | None = Field(None, description="By default recognized, or else `generic`")
    state: dict[Name, Name] | None = Field(
        None, description="By output, the input that it feeds next; by default recognized"
    )
    accuracy: Accuracy = Accuracy()
    calibration_method: CalibrationMethod = "auto"
    exclude: list[Name] = Field([], description="Node names, patterns or op types kept in float")
    preprocess: Preset | Preprocess | None = None
    time_budget_s: PositiveFloat = Field(600, description="The search stops there")
    seed: int = Field(0, ge=0, lt=2**63)
    point: PositiveInt | None = Field(
        None, description="With an earlier job's frontier.json as the plan, the point to deliver"
    )
    include_samples: bool = Field(
        True, description="Show two samples in the report, and store two calls in check.npz"
    )
    gate: GateOptions = GateOptions()
    webhook: HttpUrl | None = Field(None, description="The service posts there when the job ends")
    name: Label | None = None
    version: Label | None = None
    tags: list[Label] = Field([], max_length=32)

    @field_validator("version", mode="before")
    @classmethod
    def _read_build_number_as_text(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @model_validator(mode="after")
    def _refuse_gate_on_absent_model(self) -> Self:
        if self.gate.artifact == "model.native.onnx" and not self.builds_native:
            raise ValueError(
                "the gate judges model.native.onnx, which is built only with native true, "
                "target 'cpu' and precision 'auto', 'int8' or 'int4'; gate on model.onnx"
            )
        return self

    @field_validator("runtime_version", mode="before")
    @classmethod
    def _check_release(cls, given: Any) -> Any:
        """As a JSON number, 1.20 would arrive as 1.2."""
        is_release = isinstance(given, str) and re.fullmatch(r"1\.[0-9]{2}", given)
        if given is not None and not is_release:
            raise ValueError(
                f'write it as text and without a patch number, as in "1.23", not {given!r:.60}'
            )
        if given is not None and given < OLDEST_RUNTIME:
            raise ValueError(f"jobs run on ONNX Runtime {OLDEST_RUNTIME} and later")
        return given

    @model_validator(mode="after")
    def _refuse_what_the_target_has_no_use_for(self) -> Self:
        if self.platforms and not self.builds_native:
            raise ValueError(
                "platforms are for the native model, which is built only with native true, "
                "target 'cpu' and precision 'auto', 'int8' or 'int4'; leave platforms out"
            )
        if self.runtime_version and self.target != "cpu":
            raise ValueError("runtime_version is only for the target 'cpu'; leave one of them out")
        return self

    @model_validator(mode="after")
    def _refuse_two_batch_sizes(self) -> Self:
        if self.batch_size and self.shapes:
            raise ValueError("shapes hold a batch size already; leave batch_size or shapes out")
        return self

    @property
    def builds_native(self) -> bool:
        return self.native and self.target == "cpu" and self.precision in ("auto", "int8", "int4")

    @property
    def timing_shapes(self) -> list[InputShapes]:
        return [self.shapes] if isinstance(self.shapes, dict) else self.shapes or []


def parse_options(given: Options | Mapping[str, Any] | str | None) -> Options:
    """Read options from JSON text or a mapping. Raises InvalidOptionsError."""
    try:
        return Options.model_validate(
            given if isinstance(given, Options) else decode_options(given)
        )
    except ValidationError as error:
        raise InvalidOptionsError(f"Invalid options: {_describe(error)}.") from None


def check_point(options: Options, *, has_plan: bool) -> None:
    if options.point and not has_plan:
        raise InvalidOptionsError(
            "The option `point` chooses from an earlier job's frontier. Send that job's "
            "frontier.json as the plan, or leave it out."
        )


def check_baseline_options(options: Options, *, has_baseline: bool) -> None:
    """Whether the gate of an optimization has the baseline it needs. Raises InvalidOptionsError."""
    if has_baseline:
        return
    if options.gate.baseline_job is not None:
        raise InvalidOptionsError(
            "gate.baseline_job names a job of the service, which is not at hand here. Submit the "
            "job to that service, or give the folder of that job's artifacts as the baseline."
        )
    if options.gate.max_regression_pct is not None:
        raise InvalidOptionsError(
            "gate.max_regression_pct needs a baseline to compare with. Add gate.baseline_job, or "
            "outside the service give the folder of an earlier job's artifacts as the baseline."
        )


def decode_options(given: Mapping[str, Any] | str | None) -> Mapping[str, Any]:
    """The options as a mapping, with its contents not yet checked. Raises InvalidOptionsError."""
    if isinstance(given, str):
        if not given.strip():
            raise InvalidOptionsError("The options are empty. For the defaults, send {}.")
        try:
            given = json.loads(given, object_pairs_hook=unique_keys)
        except (ValueError, RecursionError) as error:
            raise InvalidOptionsError(
                f"The options are not valid JSON ({error}). "
                'Send an object, such as {"precision": "int8"}.'
            ) from None
    if not isinstance(given, Mapping | None):
        raise InvalidOptionsError(
            'The options must be a JSON object, such as {"precision": "int8"}.'
        )
    return given or {}


def _describe_unknown(key: str, section: type[_Section]) -> str:
    """Name the nearest known key, which is often the right one in another section."""
    homes: dict[str, type[_Section]] = {
        "": Options,
        "preprocess.": Preprocess,
        "gate.": GateOptions,
        "accuracy.": Accuracy,
    }
    paths = {name: prefix + name for prefix, home in homes.items() for name in home.model_fields}
    key = key[:60]
    nearest = difflib.get_close_matches(key, paths, n=1, cutoff=0.8) or difflib.get_close_matches(
        key, section.model_fields, n=1, cutoff=0
    )
    path = nearest[0] if nearest[0] in section.model_fields else paths[nearest[0]]
    return f"unknown option {key!r}; the nearest known one is '{path}'"


def _describe(error: ValidationError) -> str:
    """One complaint an option. A union fails once per member; the deepest came nearest."""
    sections = (Options, GateOptions, Preprocess)
    known_keys = {key for section in sections for key in section.model_fields}
    nearest: dict[object, tuple[tuple[int, bool, bool], str]] = {}
    for problem in error.errors():
        place = ".".join(str(part) for part in problem["loc"] if part in known_keys)
        text, is_ours = complaint(problem), problem["type"] == "value_error"
        is_of_its_type = not problem["type"].endswith("_type")
        option, rank = problem["loc"][:1], (len(problem["loc"]), is_ours, is_of_its_type)
        if option not in nearest or rank > nearest[option][0]:
            nearest[option] = (rank, f"{place}: {text}" if place else text)
    return "; ".join(text for _, text in nearest.values())
