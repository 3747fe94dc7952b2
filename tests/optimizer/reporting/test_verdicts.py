import pytest

from fusewright.optimizer.report import Gate, Summary
from fusewright.optimizer.reporting.verdicts import comparison_verdict, job_verdict
from tests.optimizer.reporting.render.cases import labels_only_report
from tests.optimizer.reports import make_gate, make_summary

SUMMARY = Summary(**make_summary(native=None))
PASSED = Gate(**make_gate())


@pytest.mark.parametrize(
    ("task", "figures"),
    [("classification", "97.5% agreement, 24.6 dB SQNR"), ("generic", "24.6 dB SQNR")],
)
def test_the_sqnr_is_named_and_a_classifier_leads_with_agreement(task, figures):
    rest = f"with {figures} and 25% of the size."

    assert job_verdict(SUMMARY, PASSED, task, "int8").endswith(f"as fast as the original, {rest}")
    assert comparison_verdict(SUMMARY, PASSED, task, False) == f"B is 2.00x as fast as A, {rest}"


@pytest.mark.parametrize("outcome", ["quantized", "fused"])
def test_without_a_float_output_only_agreement_is_stated(outcome):
    summary = labels_only_report().summary.model_copy(update={"outcome": outcome})

    said = job_verdict(summary, PASSED, "generic", "int8")

    assert "with 97.5% agreement" in said and "dB" not in said


def test_a_comparison_owns_up_to_generated_inputs():
    said = comparison_verdict(SUMMARY, PASSED, "generic", True)

    assert said.endswith("with 24.6 dB SQNR on 200 generated inputs, and 25% of the size.")


def test_failed_checks_are_named_in_words():
    names = ("min_speedup", "max_size_mb", "max_regression_pct")
    checks = [{"name": name, "limit": 1, "value": 2, "passed": False} for name in names]
    gate = Gate(passed=False, checks=checks)
    failed = "; the gate failed on speed-up, file size and slowdown against"

    assert job_verdict(SUMMARY, gate, "generic", "int8").endswith(f"{failed} the baseline.")
    assert comparison_verdict(SUMMARY, gate, "generic", False).endswith(f"{failed} A.")


def test_no_winner_is_named_while_the_interval_holds_a_tie():
    summary = SUMMARY.model_copy(update={"speedup": 1.1, "speedup_ci": (0.9, 1.3)})

    said = comparison_verdict(summary, PASSED, "generic", False)

    assert said.startswith("B is not clearly faster or slower than A, with")
    said = job_verdict(summary, PASSED, "generic", "fp16")
    assert said.startswith("The FP16 model is not clearly faster or slower than the original")
