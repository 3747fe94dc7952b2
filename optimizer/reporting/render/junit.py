"""`junit.xml`: a test case for each check of the gate, which CI systems show as test results."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.render import figures
from fusewright.optimizer.reporting.render.checks import (
    LOUD,
    CheckRow,
    baseline_job,
    gate_heading,
    gate_rows,
    unmet_checks,
)
from fusewright.optimizer.text import printable


def render_junit(report: Report) -> str:
    rows = gate_rows(report)
    verdicts = [row.verdict for row in rows]
    totals = {
        "tests": str(len(rows)),
        "failures": str(verdicts.count("failed")),
        "errors": "0",
        "time": f"{report.duration_s:.3f}",
    }
    root = Element("testsuites", totals, name="fusewright")
    suite = SubElement(
        root,
        "testsuite",
        totals,
        name=printable(figures.title(report)),
        skipped=str(verdicts.count("inconclusive")),
        timestamp=f"{report.created_at:%Y-%m-%dT%H:%M:%S}",
    )
    labels = {key: report.options.get(key) for key in ("name", "version")}
    labels["baseline_job"] = baseline_job(report)
    if any(labels.values()):
        properties = SubElement(suite, "properties")
        for key, value in labels.items():
            if value:
                SubElement(properties, "property", name=key, value=printable(str(value)))
    judged = (
        figures.model_label(report, report.gate.artifact) if report.parts else report.gate.artifact
    )
    suite.extend([_case(row, judged) for row in rows])
    SubElement(suite, "system-out").text = "\n".join(map(printable, _outcome(report)))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _outcome(report: Report) -> list[str]:
    heading = f"Gate {LOUD[report.gate.verdict]} {gate_heading(report)}."
    gate = [heading, *(each.sentence for each in unmet_checks(report))]
    verdict = [report.verdict, *(f"Caution: {caution}" for caution in report.cautions)]
    is_gate_first = not figures.format_missed(report.options, report.summary.outcome)
    lines = [*gate, *verdict] if is_gate_first else [*verdict, *gate]
    phases = (
        f"{figures.phase_label(phase)}: {figures.phase_figure(phase.name, report.summary)}"
        for phase in figures.named_phases(report.summary)
    )
    return [*lines, *filter(None, [report.workload, figures.timed_at(report)]), *phases]


def _case(row: CheckRow, artifact: str) -> Element:
    case = Element(
        "testcase",
        name=printable(row.name),
        classname=printable(f"fusewright.{artifact}"),
        time="0",
    )
    finding = printable(f"Limit: {row.limit}. Value: {row.value}. {row.detail}".strip())
    if row.verdict == "passed":
        SubElement(case, "system-out").text = finding
    elif row.verdict == "inconclusive":
        # JUnit's only result that is neither green nor red.
        SubElement(case, "skipped", message=f"The check is inconclusive. {finding}")
    else:
        SubElement(case, "failure", message=finding, type="gate").text = finding
    return case
