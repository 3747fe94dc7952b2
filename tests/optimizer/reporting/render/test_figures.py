from fusewright.optimizer.report import Estimate, Fidelity
from fusewright.optimizer.reporting.render import figures
from tests.optimizer.reports import make_report, make_summary


def test_the_comparison_leads_with_the_speedup_and_labels_the_other_gain():
    rows = {label: list(map(str, row)) for label, row in figures.comparison(make_report()).items()}

    assert next(iter(rows)) == "Speed-up"
    assert rows["Speed-up"] == ["", "2.00x (1.94 to 2.06x)", "2.50x (2.42 to 2.58x)"]
    assert rows["Gain over unoptimized"] == ["", "2.80x", "3.50x"]
    assert rows["Latency, p50"] == ["24.0 ms", "12.0 ms", "9.60 ms"]
    assert rows["SQNR"] == ["", "24.6 dB (24.2 to 25.0 dB)", "24.1 dB (23.7 to 24.5 dB)"]
    assert rows["File size"] == ["46.8 MB", "11.7 MB (25%)", "11.7 MB (25%)"]
    assert rows["Peak memory"] == ["160 MB", "85.0 MB", "85.0 MB"]


def test_one_miss_in_thousands_does_not_read_as_full_agreement():
    estimate = Estimate(value=99.98, interval=(99.89, 100), samples=5000)
    fidelity = Fidelity(samples=5000, metrics={"agreement": estimate})

    assert figures.metric_figure("agreement", fidelity).value == "99.98%"


def test_there_is_no_native_column_without_a_native_model():
    rows = figures.comparison(make_report(summary=make_summary(native=None)))

    assert {len(row) for row in rows.values()} == {2}
