"""Tries the methods that win accuracy back, and keeps each one only where held-out data agrees."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fusewright.optimizer.findings import Finding, Recovered, RecoveryDropped
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.quantization.gated_channels import plan_channels
from fusewright.optimizer.quantization.plan import Form, Plan
from fusewright.optimizer.search.builder import Builder

# A method must lower the noise by more than chance would.
_WORTHWHILE_DB = 0.1
_EQUALIZATION = 0.5
_BIAS_CORRECTION, _ROUNDING = "bias correction", "error-compensated rounding with bias correction"
_NO_CLIPPING = "ranges that clip nothing"


@dataclass(frozen=True)
class Method:
    name: str
    apply: Callable[[Plan, Builder], Plan | None]
    """None where it has nothing to work on."""


def _with_recovery(plan: Plan, **changes: object) -> Plan:
    return plan.model_copy(update={"recovery": plan.recovery.model_copy(update=changes)})


def _correct_biases(plan: Plan, builder: Builder) -> Plan:
    return _with_recovery(plan, bias_correction=True)


def _equalize(plan: Plan, builder: Builder) -> Plan | None:
    if not builder.quantizer.float_model(_EQUALIZATION).factors.outputs:
        return None
    # It calibrates once more, which cannot stop halfway.
    if not builder.job.clock.allows(Phase.RECOVERY, builder.calibration_s / 2):
        return None
    tensors = builder.quantizer.ranges(builder.job.options.calibration_method, _EQUALIZATION)
    return _with_recovery(plan, equalization=_EQUALIZATION).model_copy(update={"tensors": tensors})


def _compensate_rounding(plan: Plan, builder: Builder) -> Plan:
    # It lowers the error's variance, and leaves its mean to bias correction.
    return _with_recovery(plan, bias_correction=True, compensated_rounding=True)


def _scale_gated_channels(plan: Plan, builder: Builder) -> Plan | None:
    quantizer = builder.quantizer
    channels = plan_channels(quantizer.layers, quantizer.statistics.tensors, plan, quantizer.rules)
    return plan.model_copy(update={"channels": channels}) if channels else None


def _stop_clipping(plan: Plan, builder: Builder) -> Plan | None:
    has_ranges = any(layer.precision == Form.STATIC for layer in plan.layers.values())
    if builder.job.options.calibration_method != "auto" or not has_ranges:
        return None
    tensors = builder.quantizer.ranges("minmax", plan.recovery.equalization)
    return plan.model_copy(update={"tensors": tensors})


WEIGHT_METHODS = (
    Method(_ROUNDING, _compensate_rounding),
    Method(_BIAS_CORRECTION, _correct_biases),
)
METHODS = (
    *WEIGHT_METHODS,
    Method("a scale for each channel around gated activations", _scale_gated_channels),
    Method("cross-layer equalization", _equalize),
    Method(_NO_CLIPPING, _stop_clipping),
)


class Recoverer:
    """A method whose gain a few layers drown out gets a second try without them."""

    def __init__(self, builder: Builder, methods: Sequence[Method] = METHODS) -> None:
        self._builder = builder
        self._methods = methods
        self._gains_db: dict[str, float] = {}
        self._tried: dict[str, None] = {}

    def recover(self, plan: Plan, phase: Phase) -> Plan:
        """Try each method that has not been kept yet."""
        builder = self._builder
        noise = builder.noise_of(plan)
        for method in (method for method in self._methods if method.name not in self._gains_db):
            if not noise or not builder.job.clock.allows(phase):
                break
            changed = method.apply(plan, builder)
            if changed is None or changed == plan:
                continue
            builder.job.tracker.log(f"Trying {method.name}")
            self._tried[method.name] = None
            new_noise = builder.noise_of(changed)
            gain_db = 10 * math.log10(noise / max(new_noise, noise * 1e-6))
            if gain_db >= _WORTHWHILE_DB:
                if changed.tensors != plan.tensors:  # New ranges undo that method: it is due again.
                    self._gains_db.pop(_NO_CLIPPING, None)
                plan, noise, self._gains_db[method.name] = changed, new_noise, gain_db
            if phase == Phase.RECOVERY:
                builder.job.tracker.advance(
                    0.5 * (self._methods.index(method) + 1) / len(self._methods)
                )
        return plan

    def findings(self) -> Iterator[Finding]:
        if self._gains_db:
            yield Recovered(self._gains_db)
        if dropped := [name for name in self._tried if name not in self._gains_db]:
            yield RecoveryDropped(dropped)
