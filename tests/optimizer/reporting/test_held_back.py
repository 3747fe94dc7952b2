from types import SimpleNamespace as Fake

import pytest

from fusewright.optimizer.findings import Collapsed, FailedChecks, OutsideLimit, Withdrawn
from fusewright.optimizer.options import parse_options
from fusewright.optimizer.quantization.eligibility import EXCLUDED
from fusewright.optimizer.report import Estimate, Fidelity, Timing
from fusewright.optimizer.reporting.held_back import held_back
from fusewright.optimizer.reporting.reasons import ALREADY, TOO_SENSITIVE
from tests.optimizer.reports import (
    make_fidelity,
    make_layer,
    make_report,
    make_summary,
    make_timing,
)

WITHDRAWN = Withdrawn("int8", FailedChecks([], 50), "fused")


def advice(
    options=None,
    *,
    reason=None,
    layer_ms=9,
    samples=True,
    cut_short=(),
    rivals=(),
    findings=(),
    **summary,
):
    options = parse_options(options)
    job = Fake(
        options=options,
        format=options.precision if options.precision in ("fp16", "int4") else "int8",
        replay=None,
        workload=Fake(roles=Fake(calibration=samples), driver=None),
        clock=Fake(cut_short=()),
    )
    part = Fake(clock=Fake(cut_short=cut_short, is_bound_by_deadline=False))
    report = make_report(
        summary=make_summary(**{"speedup": 1.0, "size_ratio": 1.0, "native": None} | summary),
        layers=[make_layer("a", precision="fp32", reason=reason, before_ms=layer_ms)],
        totals={"before_bytes": 1, "after_bytes": 1, "before_ms": 10, "after_ms": 10},
    )
    candidates = {x.name: x for x in (rival("original", 24), *rivals)}
    timings = Fake(of=lambda name, _: candidates[name].timing)
    benchmark = Fake(candidates=candidates.values(), timings=timings)
    return held_back(job, report, [(part, Fake(benchmark=benchmark, findings=findings))])


def rival(name, milliseconds, *shortfalls, sqnr_db=15):
    return Fake(
        name=name,
        timing=Timing(**make_timing(milliseconds)),
        shortfalls=shortfalls,
        is_native=False,
        noise=-sqnr_db,
        assessment=Fake(fidelity=Fidelity(**make_fidelity(sqnr_db))),
    )


def missing(name, bound, value, worst):
    return OutsideLimit(
        name, bound, Estimate(value=value, interval=sorted((value, worst)), samples=9)
    )


@pytest.mark.parametrize(
    ("case", "cause", "options"),
    [
        ({"samples": False}, "Without calibration samples", {}),
        ({"options": {"precision": "fp32"}}, "only lossless fusion", {"precision": "auto"}),
        (
            {"options": {"precision": "fp16"}, "size_ratio": 0.5, "speedup": 0.9},
            "aims at size",
            {"precision": "auto"},
        ),
        ({"reason": EXCLUDED}, "take 90% of the time", {"exclude": []}),
        ({"cut_short": ["the search"]}, "600 s ended the search", {"time_budget_s": 1800}),
        ({"baseline_ms": 0.02}, "A call takes only", {"batch_size": 16}),
        ({"baseline_ms": 0.02, "options": {"batch_size": 2}}, "A call takes only", {}),
        (
            {"findings": [WITHDRAWN], "rivals": [rival("int8", 16)]},
            "'int8' kept to the budget on the held-out samples, but",
            {},
        ),
        (
            {"options": {"gate": {"min_sqnr_db": 60}}, "reason": TOO_SENSITIVE},
            "The accuracy budget keeps layers in float",
            {"gate": {"min_sqnr_db": None}},
        ),
        ({"findings": [WITHDRAWN], "rivals": [rival("int8", 23)]}, "hardly faster", {}),
        ({"layer_ms": 2}, "Only 20% of the time", {}),
        ({"reason": ALREADY, "samples": False}, "already quantized", {}),
        ({"reason": "no faster in INT8"}, "90% of the time stay in float (no faster", {}),
        ({"options": {"native": False}}, "hardly faster in INT8", {"native": True}),
        (
            {"options": {"precision": "int8"}, "speedup": 0.8},
            "hardly faster",
            {"precision": "auto"},
        ),
    ],
)
def test_the_cause_is_named_with_the_one_change_that_would_help(case, cause, options):
    found = advice(**case)
    assert cause in found.cause and found.options == options


@pytest.mark.parametrize(
    ("missed", "bound"),
    [
        (missing("min_sqnr_db", 18, 15.2, 14.2), 14),
        (missing("min_cosine", 0.99, 0.9851, 0.9841), 0.984),
        (missing("min_agreement", 95, 93.33, 91), 92.1),
        (missing("max_kl", 0.02, 0.0311, 0.0321), 0.032),
    ],
)
def test_the_budget_gives_way_just_enough_for_the_most_accurate_faster_candidate(missed, bound):
    rivals = [
        rival("level", 23, missed, sqnr_db=17),
        rival("collapsed", 12, missed, Collapsed(1), sqnr_db=16),
        rival("careful", 16, missed),
        rival("rough", 12, missing("min_sqnr_db", 18, 9, 8), sqnr_db=9),
    ]
    found = advice(rivals=rivals)
    assert "'careful' is 1.50x as fast" in found.cause
    assert found.options == {"accuracy": {missed.name: bound}}


def test_a_limit_on_the_users_own_metric_is_no_option():
    found = advice(rivals=[rival("int8", 12, missing("min_close", -1e-4, -0.5, -0.6))])
    assert (found.remedy, found.options) == (
        "If you can accept that, lower your metric's min_close.",
        {},
    )


def test_a_faster_native_model_is_the_remedy_where_no_option_is():
    assert "native model, which is 2.50x" in advice(native=make_summary()["native"]).remedy


@pytest.mark.parametrize(
    "case",
    [{"speedup": 1.2}, {"speedup": None}, {"options": {"precision": "int4"}, "size_ratio": 0.2}],
)
def test_nothing_is_said_where_the_job_gained_or_was_not_timed(case):
    assert advice(**case) is None
