import pytest

from fusewright.optimizer import findings
from fusewright.optimizer.report import MAX_DB, Estimate
from fusewright.optimizer.reporting.wording import clause


@pytest.mark.parametrize(
    ("value", "close", "said"),
    [
        (-4.13e-6, False, "the expected sqnr_db of 0 misses min_sqnr_db 18"),
        (18.2, True, "the expected sqnr_db of 18.2 is too close to min_sqnr_db 18"),
        (-MAX_DB, False, "its outputs are unusable"),
    ],
)
def test_a_shortfall_in_words(value, close, said):
    estimate = Estimate(value=value, interval=(value, value), samples=6)
    assert clause(findings.OutsideLimit("min_sqnr_db", 18, estimate, close)) == said
