import pytest

from fusewright.optimizer.options import GateOptions
from fusewright.optimizer.report import GateCheck
from fusewright.optimizer.reporting.render.checks import check_row, gate_rows, topic, unmet_checks
from tests.optimizer.reports import make_report


@pytest.mark.parametrize(
    ("name", "limit", "value", "finding"),
    [
        (
            "min_speedup",
            2,
            1.999,
            "Speed-up is 1.999x at the lower end of its 95% interval, but must be at least 2x.",
        ),
        ("min_sqnr_db", 20, None, "SQNR could not be measured, but must be at least 20 dB."),
        (
            "max_regression_pct",
            5,
            31.7,
            "Slowdown against the baseline is 31.7%, but must be at most 5%.",
        ),
        ("max_collapsed_channels", 0, 3, "3 output channels became constant, and none may."),
        ("artifact", 1, 0, "The detail."),
    ],
)
def test_a_failure_has_its_value_and_limit_in_words(name, limit, value, finding):
    check = {"name": name, "limit": limit, "value": value, "passed": False, "detail": "The detail."}

    [failure] = unmet_checks(make_report(gate={"passed": False, "checks": [check]}))

    assert failure.sentence == finding


def test_every_limit_of_the_gate_has_words():
    names = [name for name in GateOptions.model_fields if name.startswith(("min_", "max_"))]
    checks = [GateCheck(name=name, limit=1, value=0, passed=False) for name in names]

    assert checks and not [each.name for each in checks if "_" in topic(each, is_comparison=False)]


def test_a_pass_that_rests_on_the_interval_alone_is_marked():
    checks = [
        {"name": "min_agreement", "limit": 95, "value": value, "passed": passed}
        for value, passed in ((93, True), (96, True), (80, False))
    ]

    rows = gate_rows(make_report(gate={"passed": False, "checks": checks}))

    assert [row.verdict for row in rows] == ["inconclusive", "passed", "failed"]


@pytest.mark.parametrize(
    ("name", "limit", "value", "expected"),
    [
        ("min_agreement", 95, 94.97, ("at least 95%", "94.97%")),
        ("min_agreement", 95, 95, ("at least 95%", "95.0%")),
        ("min_speedup", 1.5, 1.4996, ("at least 1.5x", "1.4996x")),
        ("min_sqnr_db", 18, 150, ("at least 18 dB", "identical")),
        ("max_latency_ms", 5, None, ("at most 5 ms", "not measured")),
        ("max_top1_drop", 1, 0.5, ("at most 1 pt", "0.5 pt")),
        ("max_regression_pct", 5, 5.04, ("at most 5%", "5.04%")),
        ("artifact", 1, 0, ("delivered", "not delivered")),
        ("a_later_check", 0, 3, ("0", "3")),
    ],
)
def test_a_check_has_its_unit_and_is_never_rounded_onto_its_limit(name, limit, value, expected):
    check = {"name": name, "limit": limit, "value": value, "passed": False}

    (row,) = gate_rows(make_report(gate={"passed": False, "checks": [check]}))

    assert (row.limit, row.value) == expected


@pytest.mark.parametrize(
    ("name", "span", "shown"),
    [
        ("min_sqnr_db", "150 to 150", "On 8 samples."),
        ("min_cosine", "1 to 1", "On 8 samples."),
        ("min_sqnr_db", "143.2 to 150", "95% interval at least 143.2 dB on 8 samples. A rule."),
        ("min_sqnr_db", "20 to 21", "95% interval 20 to 21 dB on 8 samples. A rule."),
    ],
)
def test_an_interval_that_says_nothing_is_left_out(name, span, shown):
    detail = f"95% interval {span} on 8 samples. A rule."
    check = GateCheck(name=name, limit=0.5, value=1, passed=True, detail=detail)
    assert check_row(check).detail == shown
