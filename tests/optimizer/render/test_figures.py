import pytest

from optimizer.render import figures
from optimizer.report import Estimate
from tests.optimizer.reports import make_report, make_summary


def test_the_comparison_leads_with_the_speedup_and_labels_the_other_gain():
    rows = {label: list(map(str, row)) for label, row in figures.comparison(make_report()).items()}

    assert next(iter(rows)) == "Speed-up"
    assert rows["Speed-up"] == ["", "2.00x (1.94 to 2.06)", "2.50x (2.42 to 2.58)"]
    assert rows["Gain over unoptimized"] == ["", "2.80x", "3.50x"]
    assert rows["Latency, p50"] == ["24.0 ms", "12.0 ms", "9.60 ms"]
    assert rows["SQNR"] == ["", "24.6 dB (24.2 to 25.0)", "24.1 dB (23.7 to 24.5)"]
    assert rows["File size"] == ["46.8 MB", "11.7 MB (25%)", "11.7 MB (25%)"]
    assert rows["Peak memory"] == ["160 MB", "85.0 MB", "85.0 MB"]


def test_one_miss_in_thousands_does_not_read_as_full_agreement():
    estimate = Estimate(value=99.98, interval=(99.89, 100), samples=5000)

    assert figures.metric_figure("agreement", estimate).value == "99.98%"


def test_a_pass_that_rests_on_the_interval_alone_is_marked():
    checks = [
        {"name": "min_agreement", "limit": 95, "value": value, "passed": passed}
        for value, passed in ((93, True), (96, True), (80, False))
    ]

    rows = figures.gate_rows(make_report(gate={"passed": False, "checks": checks}))

    assert [row.is_unproven for row in rows] == [True, False, False]


def test_there_is_no_native_column_without_a_native_model():
    rows = figures.comparison(make_report(summary=make_summary(native=None)))

    assert {len(row) for row in rows.values()} == {2}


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

    (row,) = figures.gate_rows(make_report(gate={"passed": False, "checks": [check]}))

    assert (row.limit, row.value) == expected
