import pytest

from optimizer.options import GateOptions
from optimizer.render.failures import failures, topic
from optimizer.report import GateCheck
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

    [failure] = failures(make_report(gate={"passed": False, "checks": [check]}))

    assert failure.finding == finding


def test_every_limit_of_the_gate_has_words():
    names = [name for name in GateOptions.model_fields if name.startswith(("min_", "max_"))]
    checks = [GateCheck(name=name, limit=1, value=0, passed=False) for name in names]

    assert checks and not [each.name for each in checks if "_" in topic(each, is_comparison=False)]
