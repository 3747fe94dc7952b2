"""What casts doubt on a result shows in every format."""

import contextlib
import html
import io
import re
from xml.etree import ElementTree

import pytest

from fusewright.cli.result import print_result
from fusewright.optimizer.gate.budget import Limit
from fusewright.optimizer.gate.checks import judge_gate
from fusewright.optimizer.options import GateOptions
from fusewright.optimizer.report import Summary
from fusewright.optimizer.reporting.cautions import on_non_finite
from fusewright.optimizer.reporting.render.junit import render_junit
from fusewright.optimizer.reporting.render.markdown import render_markdown
from fusewright.optimizer.reporting.render.page import render_html
from fusewright.optimizer.reporting.verdicts import comparison_verdict, job_verdict
from tests.optimizer.reports import (
    RELEASED_INCONCLUSIVE_GATE,
    make_candidate,
    make_fidelity,
    make_layer,
    make_report,
    make_summary,
)


def on_the_terminal(report):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        print_result(report, None)
    return out.getvalue()


def on_the_page(report):
    return html.unescape(re.sub(r"<[^>]+>", " ", render_html(report).partition("<main>")[2]))


@pytest.fixture(params=[on_the_page, render_markdown, render_junit, on_the_terminal])
def words_of(request):
    return lambda report: " ".join(request.param(report).replace("\\", "").split())


def ruined(**flags):
    fidelity = make_fidelity(-150) | {"worst_samples": [{"name": "s", "sqnr_db": -150}]} | flags
    fidelity["metrics"]["sqnr_db"]["interval"] = (-150, -150)
    return Summary(**make_summary(sqnr_db=-150, fidelity=fidelity, native=None))


def test_an_inconclusive_gate_says_what_would_settle_it(words_of):
    said = words_of(make_report(gate=RELEASED_INCONCLUSIVE_GATE))

    assert "Gate inconclusive" in said and "Gate passed" not in said
    assert "bout 130 evaluation samples would settle it" in said


def test_an_inconclusive_case_is_neither_green_nor_red():
    suite = ElementTree.fromstring(render_junit(make_report(gate=RELEASED_INCONCLUSIVE_GATE)))[0]

    assert (suite.get("failures"), suite.get("skipped")) == ("0", "1")
    assert "inconclusive" in suite.find("testcase/skipped").get("message")


def test_a_caution_stands_once_and_right_under_the_verdict(words_of):
    caution = "The search expected 17.3 dB."
    report = make_report(cautions=[caution], warnings=[caution])

    said = words_of(report)

    assert said.count(caution) == 1
    assert 0 < said.index(caution) - said.index(report.verdict) - len(report.verdict) < 20


def test_the_timed_shapes_are_named(words_of):
    one = make_report().shapes[0]
    two = [one, one.model_copy(update={"shapes": {"image": [8, 3, 64, 64]}})]

    assert "Timed at image [1, 3, 224, 224]." in words_of(make_report())
    assert "image [1, 3, 224, 224]; image [8, 3, 64, 64]." in words_of(make_report(shapes=two))
    assert "Timed at" not in words_of(make_report(shapes=[]))


@pytest.mark.parametrize("outputs", [["scores"], []], ids=["NaN", "stored without the field"])
def test_the_floor_of_the_sqnr_is_never_shown_as_a_figure(words_of, outputs):
    summary = ruined(non_finite_outputs=outputs)
    gate = judge_gate(summary, [Limit("min_sqnr_db", 18, strict=False)], GateOptions())
    report = make_report(
        summary=summary,
        gate=gate,
        verdict=job_verdict(summary, gate, "classification", "int8"),
        candidates=[
            *make_report().candidates,
            make_candidate("x", 5, 0, fidelity=summary.fidelity),
        ],
        layers=[make_layer("stem", sqnr_db=-150, sensitivity_db=-150), make_layer("head")],
    )

    said = words_of(report)

    assert "-150" not in said
    assert ("NaN or infinite values" in said) == bool(outputs)


def test_nan_fails_a_gate_that_has_no_limit_on_the_sqnr():
    gate = judge_gate(ruined(non_finite_outputs=["scores"]), [], GateOptions())

    assert [(each.name, each.passed) for each in gate.checks] == [("max_non_finite_outputs", False)]


def test_a_comparison_blames_the_model_that_has_the_nan():
    fidelity = make_fidelity(150) | {"non_finite_in_reference": ["scores"]}
    in_a, in_b = Summary(**make_summary(fidelity=fidelity)), ruined(non_finite_outputs=["scores"])

    for summary, healthy, broken in ((in_a, "B", "A"), (in_b, "A", "B")):
        [caution] = on_non_finite({"B": summary}, "A")
        said = comparison_verdict(summary, make_report().gate, "generic", False)
        assert re.match(f"{broken} (itself )?gives NaN or infinite values in 'scores'", caution)
        assert ("; A gives NaN" in said, "with NaN" in said) == (healthy == "B", healthy == "A")
