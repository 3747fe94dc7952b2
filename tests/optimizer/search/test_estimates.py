from types import SimpleNamespace

import pytest

from fusewright.optimizer.quantization.plan import FLOAT, STATIC, WEIGHTS, Plan, Recovery
from fusewright.optimizer.report import Fidelity
from fusewright.optimizer.search.estimates import estimate_points
from fusewright.optimizer.search.frontier import Costs, Option

# Each layer saves 2 of its 4 ms in INT8, and makes ten times the noise of the one before.
NOISE = {"a": 1e-4, "b": 1e-3, "c": 1e-2}
COSTS = Costs(
    dict.fromkeys(NOISE, 4.0), {name: [Option(STATIC, 2.0, x)] for name, x in NOISE.items()}, {}
)


def measured(quantized, sqnr_db, kl):
    layers = {name: STATIC if name in quantized else FLOAT for name in NOISE} | {"table": WEIGHTS}
    values = {"sqnr_db": sqnr_db, "kl": kl, "agreement": 99}
    metrics = {name: {"value": x, "interval": (x, x), "samples": 9} for name, x in values.items()}
    return SimpleNamespace(
        plan=Plan(recovery=Recovery(), layers=layers, tensors={}, byte_winograd=[*quantized]),
        assessment=SimpleNamespace(fidelity=Fidelity(samples=9, metrics=metrics)),
    )


def test_points_on_both_sides_are_estimated_from_the_one_that_was_measured():
    faster, safer = estimate_points(COSTS, [(measured("ab", 30, 0.011), 1.5)], float_speedup=1)

    assert (faster.speedup, safer.speedup) == pytest.approx((2, 1.2))
    assert faster.metrics == pytest.approx({"sqnr_db": 19.96, "kl": 0.111}, abs=0.005)
    assert safer.metrics == pytest.approx({"sqnr_db": 40.41, "kl": 0.001}, abs=0.005)
    assert safer.plan.layers == {"a": STATIC, "b": FLOAT, "c": FLOAT, "table": WEIGHTS}
    assert safer.plan.byte_winograd == ["a"]


def test_nothing_is_estimated_from_a_candidate_that_gained_nothing():
    assert estimate_points(COSTS, [(measured("ab", 30, 0.01), 0.9)], float_speedup=1) == []
