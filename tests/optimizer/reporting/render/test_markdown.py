import pytest
from markdown_it import MarkdownIt

from fusewright.optimizer.reporting.render.markdown import escape, render_markdown
from fusewright.optimizer.text import printable
from tests.optimizer.reporting.render.cases import (
    ODD_NAME,
    comparison_report,
    leaks_python,
    odd_report,
    sparse_reports,
)
from tests.optimizer.reporting.render.workloads import parts_report
from tests.optimizer.reports import make_gate, make_report

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def structure(markdown):
    tokens = PARSER.parse(markdown)
    parts = [part for token in tokens for part in token.children or [token]]
    return [part.type for part in parts if part.type not in ("inline", "text")]


def test_the_comment_has_the_verdict_the_figures_and_the_gate():
    report = make_report(gate=make_gate(passed=False))

    lines = render_markdown(report).splitlines()

    assert report.verdict in lines
    assert "| Speed-up |  | 2.00x (1.94 to 2.06x) | 2.50x (2.42 to 2.58x) |" in lines
    assert "**Gate FAILED** for model.onnx" in lines
    assert "| **failed** | min_agreement | at least 99% | 97.5% |  |" in lines
    assert "- 1 layer stays in float: it is slower in INT8." in lines
    assert lines[-1].startswith(f"<sub>Verified on {report.summary.verified_on}. ")


@pytest.mark.parametrize(
    "name",
    [ODD_NAME, "# a", "- a", "1. a", "2)", "> a", "---", "~~a~~", "a_b _c_", "![a](b)", "a\\*"],
    ids=ascii,
)
def test_escaped_text_reads_back_as_itself(name):
    _, inline, _ = PARSER.parse(escape(name))

    assert [part.type for part in inline.children] == ["text"]
    assert inline.children[0].content.replace("\u2060", "") == printable(name)


@pytest.mark.parametrize("trigger", ["@team", "#12", "https://", "www.", ":cat"])
def test_a_name_neither_links_nor_notifies(trigger):
    assert trigger not in escape(f"see {trigger}a")


def test_names_add_no_markup():
    # Without phases, which would all have one name, and so one row.
    summary = parts_report().summary.model_copy(update={"phases": []})
    report = parts_report(summary=summary, gate=make_gate())

    assert structure(render_markdown(odd_report(report))) == structure(render_markdown(report))


def test_it_fits_a_comment_however_much_there_is_to_say():
    sentences = ["&" * 5000] * 500

    markdown = render_markdown(make_report(notes=sentences, warnings=sentences))

    assert len(markdown) < 65_536
    assert markdown.count("And 490 more in report.html.") == 2


def test_a_comparison_speaks_of_a_and_b():
    markdown = render_markdown(comparison_report().model_copy(update={"workload": "A ranker."}))

    assert markdown.startswith("### Fusewright: theirs.onnx (B) against resnet.onnx (A)")
    assert "|  | A | B |" in markdown
    assert "original" not in markdown
    assert structure(render_markdown(odd_report(comparison_report()))) == structure(markdown)


def test_anything_may_be_null_or_empty():
    for report in sparse_reports():
        assert not leaks_python(render_markdown(report))


def test_it_opens_with_the_job_and_how_its_gate_went():
    options = {"name": "detector", "version": "1.2", "gate": {"baseline_job": "abc"}}

    markdown = render_markdown(make_report(options=options, gate=make_gate(passed=False)))

    assert markdown.split("\n\n")[:3] == [
        "### Fusewright: detector 1.2 · resnet.onnx",
        "**Gate FAILED** for model.onnx, against the baseline job abc",
        "- Agreement is 97.5%, but must be at least 99%.",
    ]


def test_what_held_a_job_back_comes_before_its_figures():
    text = render_markdown(make_report(held_back={"cause": "The budget.", "remedy": "Ease it."}))
    assert "**What held it back**\n\n- The budget.\n- Ease it.\n\n|" in text
