"""Tries the steps that win accuracy back, and keeps each one only where held-out data agrees."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from optimizer.clock import Phase
from optimizer.quantization.plan import Form, Plan
from optimizer.search.workbench import Workbench

# A step must lower the noise by more than chance would.
_WORTHWHILE_DB = 0.1
_EQUALIZATION = 0.5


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


STEPS = (
    Step("bias correction", _correct_biases),
    Step("error-compensated rounding", _compensate_rounding),
    Step("ranges that clip nothing", _stop_clipping),
    Step("cross-layer equalization", _equalize),
)


def recover(plan: Plan, bench: Workbench) -> Plan:
    noise = bench.attempt(plan).noise
    kept, dropped = [], []
    for number, step in enumerate(STEPS, start=1):
        if not noise or not bench.job.clock.allows(Phase.RECOVERY):
            break
        changed = step.apply(plan, bench)
        if changed is None:
            continue
        bench.job.tracker.advance(0.5 * number / len(STEPS), f"Trying {step.name}")
        new_noise = bench.attempt(changed).noise
        gain_db = 10 * math.log10(noise / max(new_noise, noise * 1e-6))
        if gain_db >= _WORTHWHILE_DB:
            plan, noise = changed, new_noise
            kept.append(f"{step.name} (+{gain_db:.1f} dB)")
        else:
            dropped.append(step.name)
    if kept:
        bench.job.notes.append(f"In INT8, accuracy was won back by {', '.join(kept)}.")
    if dropped:
        bench.job.notes.append(
            f"Tried and dropped, for no gain on held-out samples: {', '.join(dropped)}."
        )
    return plan
