"""Tries the steps that win accuracy back, and keeps each one only where held-out data agrees."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from optimizer.clock import Phase
from optimizer.quantization.plan import Form, Plan
from optimizer.search.workbench import Workbench

# A step must lower the noise by more than chance would.
_WORTHWHILE_DB = 0.1
_EQUALIZATION = 0.5
_BIAS_CORRECTION, _ROUNDING = "bias correction", "error-compensated rounding"


@dataclass(frozen=True)
class Step:
    name: str
    apply: Callable[[Plan, Workbench], Plan | None]
    """None where it has nothing to work on."""


def _with_recovery(plan: Plan, **changes: object) -> Plan:
    return plan.model_copy(update={"recovery": plan.recovery.model_copy(update=changes)})


def _correct_biases(plan: Plan, bench: Workbench) -> Plan:
    return _with_recovery(plan, bias_correction=True)


def _equalize(plan: Plan, bench: Workbench) -> Plan | None:
    if not bench.quantizer.float_model(_EQUALIZATION).factors.outputs:
        return None
    # It calibrates once more, which cannot stop halfway.
    if not bench.job.clock.allows(Phase.RECOVERY, bench.calibration_s):
        return None
    tensors = bench.quantizer.ranges(bench.job.options.calibration_method, _EQUALIZATION)
    return _with_recovery(plan, equalization=_EQUALIZATION).model_copy(update={"tensors": tensors})


def _compensate_rounding(plan: Plan, bench: Workbench) -> Plan:
    # It lowers the error's variance, and leaves its mean to bias correction.
    return _with_recovery(plan, bias_correction=True, compensated_rounding=True)


def _stop_clipping(plan: Plan, bench: Workbench) -> Plan | None:
    has_ranges = any(layer.precision == Form.STATIC for layer in plan.layers.values())
    if bench.job.options.calibration_method != "auto" or not has_ranges:
        return None
    tensors = bench.quantizer.ranges("minmax", plan.recovery.equalization)
    return plan.model_copy(update={"tensors": tensors})


WEIGHT_STEPS = (Step(_BIAS_CORRECTION, _correct_biases), Step(_ROUNDING, _compensate_rounding))
STEPS = (
    *WEIGHT_STEPS,
    Step("cross-layer equalization", _equalize),
    Step("ranges that clip nothing", _stop_clipping),
)


class Recoverer:
    """A step that gains nothing while a few layers drown it out gets a second try without them."""

    def __init__(self, bench: Workbench, steps: Sequence[Step] = STEPS) -> None:
        self._bench = bench
        self._steps = steps
        self._gains_db: dict[str, float] = {}
        self._tried: dict[str, None] = {}

    def recover(self, plan: Plan, phase: Phase) -> Plan:
        """Try each step that has not been kept yet."""
        bench = self._bench
        noise = bench.attempt(plan).noise
        for step in (step for step in self._steps if step.name not in self._gains_db):
            if not noise or not bench.job.clock.allows(phase):
                break
            changed = step.apply(plan, bench)
            if changed is None or changed == plan:
                continue
            bench.job.tracker.log(f"Trying {step.name}")
            self._tried[step.name] = None
            new_noise = bench.attempt(changed).noise
            gain_db = 10 * math.log10(noise / max(new_noise, noise * 1e-6))
            if gain_db >= _WORTHWHILE_DB:
                plan, noise, self._gains_db[step.name] = changed, new_noise, gain_db
            if phase == Phase.RECOVERY:
                bench.job.tracker.advance(0.5 * (self._steps.index(step) + 1) / len(self._steps))
        return plan

    def notes(self) -> Iterator[str]:
        if kept := [f"{name} (+{gain:.1f} dB)" for name, gain in self._gains_db.items()]:
            name = self._bench.job.format.upper()
            yield f"In {name}, accuracy was won back by {', '.join(kept)}."
        implied = [_BIAS_CORRECTION] if _ROUNDING in self._gains_db else []
        if dropped := [name for name in self._tried if name not in (*self._gains_db, *implied)]:
            yield f"Tried and dropped, for no gain on held-out samples: {', '.join(dropped)}."
