"""`report.md`: the result, short enough for a comment on a pull request."""

import html
import re
from collections.abc import Iterable, Sequence

from fusewright.optimizer import artifacts
from fusewright.optimizer.report import Report
from fusewright.optimizer.reporting.render import figures
from fusewright.optimizer.reporting.render.checks import LOUD, gate_heading, gate_rows, unmet_checks
from fusewright.optimizer.text import printable, shorten

# With these, the longest report stays under GitHub's 65,536 characters for a comment.
_MAX_ITEMS = 10
_MAX_CHARACTERS = 400
_MAX_TRANSCRIPTS = 2

_SYNTAX = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)](?: |$))")
# Forges link and notify on these even when escaped. A word joiner stops that, and is invisible.
_AUTOLINK = re.compile(r"(?<=@)|(?<=:)(?=\S)|(?<=www)(?=\.)|(?<=[#!])(?=\d)", re.IGNORECASE)


def render_markdown(report: Report) -> str:
    gate, verdict = _outcome(report), [escape(report.verdict), *_list("Caution", report.cautions)]
    is_gate_first = not figures.format_missed(report.options, report.summary.outcome)
    footnote = f"{escape(figures.timed_at(report))} {figures.comparison_footnote(report)}"
    blocks = [
        f"### Fusewright: {escape(figures.title(report))}",
        *([*gate, *verdict] if is_gate_first else [*verdict, *gate]),
        *filter(None, [escape(report.workload)]),
        *_list("What held it back", figures.held_back(report)),
        _comparison(report),
        f"<sub>{footnote.lstrip()}</sub>",
        *_parts(report),
        *_checks(report),
        *_transcripts(report),
        *_list("Warnings", figures.other_warnings(report)),
        *_list("Notes", report.notes),
        f"<sub>Verified on {escape(report.summary.verified_on)}. {artifacts.REPORT_HTML} has the "
        f"full evidence. Fusewright {escape(report.environment.fusewright)}.</sub>",
    ]
    return "\n\n".join(blocks) + "\n"


def escape(text: str) -> str:
    """Make text show as it is: no markup, no link and no mention."""
    text = _AUTOLINK.sub("\u2060", shorten(printable(text).strip(), _MAX_CHARACTERS))
    text = _LIST_NUMBER.sub(r"\g<0>\\", _SYNTAX.sub(r"\\\g<0>", text))
    return html.escape(text, quote=False)


def _comparison(report: Report) -> str:
    first, *others = figures.column_names(report)
    names = [name if figures.model_labels(report) else f"`{name}`" for name in others]
    rows = [
        [escape(str(cell)) for cell in (label, *row)]
        for label, row in figures.comparison(report).items()
    ]
    return _table(["", first, *names], [":--", *["--:"] * (1 + len(names))], rows)


def _parts(report: Report) -> list[str]:
    rows = [[escape(str(cell)) for cell in (name, *row)] for name, row in figures.parts(report)]
    alignment = [":--", *["--:"] * len(figures.PART_COLUMNS)]
    return [_table(["Part", *figures.PART_COLUMNS], alignment, rows)] if rows else []


def _transcripts(report: Report) -> list[str]:
    rows = [[*map(escape, row)] for row in figures.transcript_rows(report)[: 2 * _MAX_TRANSCRIPTS]]
    return [_table(["Sample", "Model", "Transcript"], [":--"] * 3, rows)] if rows else []


def _outcome(report: Report) -> list[str]:
    heading = f"**Gate {LOUD[report.gate.verdict]}** {escape(gate_heading(report))}"
    items = [f"- {escape(each.sentence)}" for each in unmet_checks(report)]
    return [heading, "\n".join(items)] if items else [heading]


def _checks(report: Report) -> list[str]:
    rows = [
        [
            row.verdict if row.verdict == "passed" else f"**{row.verdict}**",
            *map(escape, (row.name, row.limit, row.value, row.detail)),
        ]
        for row in gate_rows(report)
    ]
    header = ["Result", "Check", "Limit", "Measured", "Detail"]
    return [_table(header, [":--"] * len(header), rows)] if rows else []


def _list(title: str, sentences: Sequence[str]) -> list[str]:
    items = [f"- {escape(sentence)}" for sentence in sentences[:_MAX_ITEMS]]
    if len(sentences) > _MAX_ITEMS:
        items.append(f"- And {len(sentences) - _MAX_ITEMS} more in {artifacts.REPORT_HTML}.")
    return [f"**{title}**", "\n".join(items)] if items else []


def _table(header: list[str], alignment: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, alignment, *rows))
