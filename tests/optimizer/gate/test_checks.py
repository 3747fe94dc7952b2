import numpy as np
import pytest

from fusewright.optimizer.gate.budget import Limit, accuracy_limits
from fusewright.optimizer.gate.checks import accuracy_checks, judge_gate
from fusewright.optimizer.measure.intervals import share
from fusewright.optimizer.options import Accuracy, GateOptions
from fusewright.optimizer.report import Estimate, Fidelity, Gate
from tests.optimizer.reports import RELEASED_INCONCLUSIVE_GATE, make_report


def check_of(limit, estimate):
    fidelity = Fidelity(samples=estimate.samples, metrics={limit.metric: estimate})
    (check,) = accuracy_checks(fidelity, [limit])
    return check


def passes(limit, value, low, high):
    return check_of(limit, Estimate(value=value, interval=(low, high), samples=40)).passed


@pytest.mark.parametrize(
    ("limit", "value", "interval", "verdict"),
    [
        (Limit("min_sqnr_db", 18, strict=False), 18, (16, 20), "passed"),
        (Limit("min_sqnr_db", 18, strict=False), 17.1, (16, 18.2), "inconclusive"),
        (Limit("min_sqnr_db", 18, strict=False), 17.1, (16, 17.9), "failed"),
        (Limit("min_sqnr_db", 18, strict=True), 17.1, (16, 18.2), "failed"),
        (Limit("max_top1_drop", 1, strict=False), 2.5, (-1, 6), "inconclusive"),
        (Limit("max_top1_drop", 1, strict=False), 0, (-1, 6), "passed"),
    ],
)
def test_the_verdict_tells_a_pass_from_too_few_samples(limit, value, interval, verdict):
    check = check_of(limit, Estimate(value=value, interval=interval, samples=40))

    stored = Gate(passed=check.passed, checks=[check]).model_dump(mode="json")

    assert (stored["verdict"], stored["passed"]) == (verdict, verdict != "failed")
    assert stored["checks"][0]["verdict"] == verdict
    assert ((stored["samples_needed"] or 0) > 40) == (verdict == "inconclusive")


@pytest.mark.parametrize(("hits", "samples"), [(37, 40), (18, 20), (9, 10), (92, 100)])
def test_the_samples_that_are_asked_for_mostly_settle_it_and_are_no_waste(hits, samples):
    limit, random = Limit("min_agreement", 95, strict=False), np.random.default_rng(0)

    def judged(hits, samples):
        agreed = (np.arange(samples) < hits).astype(float)
        return check_of(limit, share(agreed, np.ones(samples), 100))

    def settled(count):
        draws = random.binomial(count, hits / samples, 60)
        return np.mean([judged(each, count).verdict == "failed" for each in draws])

    needed = judged(hits, samples).samples_needed
    assert settled(needed) >= 0.6 > settled(needed // 5)


def test_a_gate_that_was_stored_without_a_verdict_gets_one():
    gate = Gate.model_validate(RELEASED_INCONCLUSIVE_GATE)

    assert (gate.passed, gate.verdict, gate.samples_needed) == (True, "inconclusive", 130)
    assert Gate.model_validate_json(gate.model_dump_json()) == gate


def test_a_given_limit_replaces_only_the_default_of_its_name():
    limits = accuracy_limits("classification", Accuracy(min_sqnr_db=15), None)
    assert {name: (limit.bound, limit.strict) for name, limit in limits.items()} == {
        "min_sqnr_db": (15, True),
        "min_agreement": (95, False),
        "max_top1_drop": (1, False),
    }


def test_a_default_limit_fails_only_where_the_whole_interval_misses_it():
    assert passes(Limit("min_agreement", 95, strict=False), 92.5, 80, 97)
    assert not passes(Limit("min_agreement", 95, strict=False), 80, 65, 90)
    assert passes(Limit("max_top1_drop", 1, strict=False), 2.5, -1, 6)
    assert not passes(Limit("max_top1_drop", 1, strict=False), 5, 2, 8)


def test_a_given_limit_is_strict():
    assert not passes(Limit("min_agreement", 95, strict=True), 92.5, 80, 97)
    assert passes(Limit("min_agreement", 95, strict=True), 95, 83, 99)


def test_the_search_keeps_a_margin():
    limit = Limit("min_sqnr_db", 18, strict=False)
    assert not limit.is_safely_met(Estimate(value=18.2, interval=(17, 19), samples=40))
    assert limit.is_safely_met(Estimate(value=18.7, interval=(17.5, 19.5), samples=40))


def test_a_limit_that_cannot_be_measured_fails_only_if_it_was_given():
    limits = [Limit("min_agreement", 95, strict=False), Limit("max_top1_drop", 1, strict=True)]
    checks = accuracy_checks(Fidelity(samples=1, metrics={}, collapsed_channels=2), limits)
    assert [(check.name, check.passed) for check in checks] == [
        ("max_top1_drop", False),
        ("max_collapsed_channels", False),
    ]


@pytest.mark.parametrize(
    ("name", "easy", "hard"),
    [("min_speedup", 1.5, 1.7), ("max_latency_ms", 5.1, 4.9), ("max_size_mb", 3.1, 2.9)],
)
def test_limits_on_speed_and_size(name, easy, hard):
    figures = {"speedup": 2, "speedup_ci": (1.6, 2.2), "optimized_ms": 5, "size_bytes": 3_000_000}
    summary = make_report().summary.model_copy(update=figures)
    assert judge_gate(summary, [], GateOptions(**{name: easy})).passed
    assert not judge_gate(summary, [], GateOptions(**{name: hard})).passed


def test_a_gate_on_a_native_model_that_was_not_delivered_fails():
    summary = make_report().summary.model_copy(update={"native": None})
    assert not judge_gate(summary, [], GateOptions(artifact="model.native.onnx")).passed


def test_a_given_sqnr_limit_fails_where_there_is_no_float_output():
    capped = {"sqnr_db": Estimate(value=150, interval=(150, 150), samples=40)}
    limit = Limit("min_sqnr_db", 60, strict=True)
    for outputs, passed in (({}, False), ({"y": 150}, True)):
        fidelity = Fidelity(samples=40, metrics=capped, output_sqnr_db=outputs)
        assert [check.passed for check in accuracy_checks(fidelity, [limit])] == [passed]
