from xml.etree import ElementTree

from fusewright.optimizer.reporting.render.junit import render_junit
from tests.optimizer.reporting.render.cases import ODD_NAME_AS_SHOWN, full_report, odd_report
from tests.optimizer.reports import make_gate, make_report


def suite_of(report):
    return ElementTree.fromstring(render_junit(report).encode()).find("testsuite")


def test_each_check_is_a_case_and_only_a_miss_is_a_failure():
    suite = suite_of(make_report(gate=make_gate(passed=False)))

    failures = {case.get("name"): case.find("failure") for case in suite.iter("testcase")}
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert failures["min_sqnr_db"] is None
    assert failures["min_agreement"].get("message") == "Limit: at least 99%. Value: 97.5%."


def test_a_check_that_could_not_be_measured_fails_with_its_reason():
    check = {"name": "min_speedup", "limit": 2, "value": None, "passed": False, "detail": "No GPU."}

    suite = suite_of(make_report(gate={"passed": False, "checks": [check]}))

    assert suite.findtext("testcase/failure") == "Limit: at least 2x. Value: not measured. No GPU."


def test_names_stay_text():
    suite = suite_of(odd_report())

    assert suite.get("name") == f"{ODD_NAME_AS_SHOWN} · {ODD_NAME_AS_SHOWN}"
    assert suite.findtext("system-out").splitlines()[-2] == ODD_NAME_AS_SHOWN
    assert suite.find("properties/property").get("value") == ODD_NAME_AS_SHOWN
    assert suite.find("testcase").get("name") == ODD_NAME_AS_SHOWN


def test_the_suite_names_its_job_and_its_baseline():
    labels = {"name": "detector", "version": "1.2"}

    suite = suite_of(full_report(options=labels, gate=make_gate(passed=False)))

    assert suite.get("name") == "detector 1.2 · resnet.onnx"
    properties = {each.get("name"): each.get("value") for each in suite.iter("property")}
    assert properties == labels | {"baseline_job": "job-1"}
    assert suite.findtext("system-out").splitlines()[:2] == [
        "Gate FAILED for model.onnx, against the baseline job job-1.",
        "Agreement is 97.5%, but must be at least 99%.",
    ]
