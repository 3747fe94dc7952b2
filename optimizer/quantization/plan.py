"""The quantization plan: plain data that, with the samples, determines a model."""

import json
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field

from fusewright.optimizer.calibration.ranges import STEPS
from fusewright.optimizer.complaints import complaint
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.options import Target
from fusewright.optimizer.report import Outcome
from fusewright.optimizer.unique_keys import unique_keys

# Small enough to be no limit, large enough that a product of two scales is a normal float32.
MIN_SCALE = 1e-16
SILENT = "silent"
"""The method of a tensor that was zero or empty in every sample, so that any scale serves."""
MIDDLE = 128
"""The level that is 0 in int8."""
PLAN_REMEDY = "Send the plan with the model, the samples and the outputs that it was made from."

Format = Literal["int8", "int4", "fp16"]


class Form(StrEnum):
    """How a layer computes."""

    FLOAT = "fp32"
    STATIC = "int8"
    DYNAMIC = "int8-dynamic"
    """The input's scale is found as the model runs."""
    PER_TOKEN = "int8-per-token"
    """As DYNAMIC, with a scale for each row of the input."""
    BLOCKS = "int8-blockwise"
    """Weights and input both have a scale for each block of a row. It suits few rows at a time."""
    WEIGHTS = "int8-weights"
    """Stored in INT8 and computed in float."""
    INT4 = "int4"
    """Stored in 4 bits, with a scale for each block of weights."""
    HALF = "fp16"


class Kernel(StrEnum):
    """What runs a node of the native model, where that is not our usual kernel."""

    WINOGRAD = "winograd"
    RUNTIME = "runtime"


class _Data(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class LayerPlan(_Data):
    precision: Form
    balanced: bool = Field(False, description="Input channels are evened out before quantizing")

    @property
    def computes_in_float(self) -> bool:
        return self.precision in (Form.FLOAT, Form.WEIGHTS)


FLOAT = LayerPlan(precision=Form.FLOAT)
STATIC = LayerPlan(precision=Form.STATIC)
DYNAMIC = LayerPlan(precision=Form.DYNAMIC)
BALANCED = LayerPlan(precision=Form.DYNAMIC, balanced=True)
STATIC_BALANCED = LayerPlan(precision=Form.STATIC, balanced=True)
BLOCKS = LayerPlan(precision=Form.BLOCKS)
WEIGHTS = LayerPlan(precision=Form.WEIGHTS)
INT4 = LayerPlan(precision=Form.INT4)
HALF = LayerPlan(precision=Form.HALF)


class TensorPlan(_Data):
    """Value = (level - zero_point) * scale. In an int8 tensor both are written 128 lower."""

    scale: float = Field(ge=MIN_SCALE / 2)
    zero_point: int = Field(ge=0, le=STEPS)
    method: str

    @classmethod
    def covering(cls, low: float, high: float, method: str, symmetric: bool = False) -> Self:
        if high <= low:
            return cls(scale=1.0, zero_point=MIDDLE if symmetric else 0, method=SILENT)
        if symmetric:
            scale, zero_point = max(-low / MIDDLE, high / (STEPS - MIDDLE), MIN_SCALE), MIDDLE
        else:
            scale = max((high - low) / STEPS, MIN_SCALE)
            zero_point = min(round(-low / scale), STEPS)
        return cls(scale=float(np.float32(scale)), zero_point=zero_point, method=method)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def range(self) -> tuple[float, float]:
        return -self.zero_point * self.scale, (STEPS - self.zero_point) * self.scale


class ChannelPlan(TensorPlan):
    """Each channel has its share of the scale."""

    shares: list[Annotated[int, Field(ge=1, le=STEPS)]] = Field(description="In 255ths")


def balanced_name(tensor: str) -> str:
    """Under which a plan lists what a balanced layer makes of this input."""
    return f"{tensor}/balanced"


class Recovery(_Data):
    """The steps that win accuracy back."""

    bias_correction: bool = False
    compensated_rounding: bool = False
    equalization: float = Field(0.0, ge=0, le=1, description="Its strength; 0 is off")


class Plan(_Data):
    format: Format = "int8"
    recovery: Recovery
    layers: dict[str, LayerPlan]
    float_nodes: list[str] = Field(
        [], description="Nodes that compute in float32; only in FP16 may they be a layer's"
    )
    unexercised: list[str] = Field([], description="Layers with nothing fitted to the samples")
    kernels: dict[str, Kernel] = Field({}, description="By node; only in a native model's plan")
    wide_depthwise: bool = Field(False, description="Their weights use all 8 bits; likewise")
    narrow_weights: bool = Field(False, description="Coarser, for speed on AVX2; likewise")
    six_bit_blocks: bool = Field(False, description="In place of 8 bits; likewise")
    int16: list[str] = Field([], description="Float nodes that multiply in int16; likewise")
    byte_winograd: list[str] = Field([], description="Convs that round within Winograd; likewise")
    skips_padding: bool = Field(False, description="Layers leave out padded tokens; likewise")
    integer_gates: bool = Field(False, description="HardSwish, means and the like may run in INT8")
    compact_blocks: bool = Field(False, description="4-bit scales have a sign, and take two bytes")
    tensors: dict[str, TensorPlan]
    channels: dict[str, ChannelPlan] = Field({}, description="By tensor, in place of its one scale")

    def with_kernels(self, kernels: Mapping[str, Kernel]) -> Self:
        return self.model_copy(update={"kernels": {**self.kernels, **kernels}})

    def nodes_on(self, kernel: Kernel) -> list[str]:
        return [name for name, chosen in self.kernels.items() if chosen == kernel]

    def for_the_runtime(self) -> Self:
        native = (
            "kernels",
            "int16",
            "byte_winograd",
            "wide_depthwise",
            "six_bit_blocks",
            "skips_padding",
        )
        return self.model_copy(
            update={name: Plan.model_fields[name].get_default() for name in native}
        )

    def with_layers(self, layers: Mapping[str, LayerPlan]) -> Self:
        return self.model_copy(update={"layers": {**self.layers, **layers}})

    @property
    def quantized(self) -> list[str]:
        return [name for name, layer in self.layers.items() if layer.precision != Form.FLOAT]


class PointPlan(_Data):
    """A point of the frontier, which can take the place of a delivered model."""

    plan: Plan
    native: bool
    tuning: list[str]


class PlanFile(_Data):
    """`plan.json`, or with its points `frontier.json`. They must open in every later release."""

    schema_version: Literal[1] = 1
    target: Target = "cpu"
    seed: int = Field(description="It decides which samples calibrate")
    calibration_samples: int
    covariance_span: int | None = Field(
        None, ge=1, description="The most inputs of a layer that rounding follows; null is all"
    )
    measured_fusions: list[bool] = Field(description="Whether each that was timed was faster")
    tuning: list[str] = Field([], description="The tuning rules that the quantized models got")
    outcome: Outcome = Field(description="Of model.onnx")
    portable: Plan | None = Field(description="Of model.onnx, if that is quantized")
    native: Plan | None
    parts: dict[str, "PlanFile"] = Field({}, description="By file, where the model has several")
    points: dict[int, PointPlan] = Field({}, description="By their numbers in the report")

    @property
    def every_point(self) -> dict[int, PointPlan]:
        """With those of the parts."""
        return {n: x for each in (self, *self.parts.values()) for n, x in each.points.items()}

    def at(self, point: int) -> "PlanFile":
        """With that point in the place of the model of its kind. Raises InvalidOptionsError."""
        known = self.every_point
        if not known:
            raise InvalidOptionsError(
                "The option `point` needs a plan with points. Send that job's frontier.json."
            )
        if point not in known:
            listed = ", ".join(map(str, known))
            raise InvalidOptionsError(f"The option `point` is {point}, but the plan has {listed}.")
        return self._at(point)

    def _at(self, point: int) -> "PlanFile":
        changes: dict[str, object] = {"parts": {n: x._at(point) for n, x in self.parts.items()}}
        if (chosen := self.points.get(point)) and chosen.native:
            changes |= {"native": chosen.plan, "tuning": self.tuning or chosen.tuning}
        elif chosen:
            changes |= {"portable": chosen.plan, "tuning": chosen.tuning, "outcome": "quantized"}
        return self.model_copy(update=changes)

    @property
    def any_plan(self) -> Plan | None:
        of_parts = (part.any_plan for part in self.parts.values())
        return next(filter(None, (self.portable, self.native, *of_parts)), None)

    def as_text(self) -> str:
        """People read and edit a plan, but not the many of a frontier."""
        if self.every_point:
            return self.model_dump_json() + "\n"
        without: dict[str, Any] = {"points": True, "parts": {"__all__": {"points"}}}
        return self.model_dump_json(indent=1, exclude=without) + "\n"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            plan = cls.model_validate_json(text := path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
            json.loads(text, object_pairs_hook=unique_keys)
            return plan
        except OSError as error:
            raise InvalidOptionsError(
                f"Cannot read the plan {path.name}: {error.strerror}."
            ) from None
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the file"
            raise InvalidOptionsError(
                f"{path.name} is not a plan ({place}: {complaint(first)}). "
                "Send the plan.json of an earlier job."
            ) from None
        except ValueError as error:
            raise InvalidOptionsError(f"{path.name} is not a plan: {error}.") from None
