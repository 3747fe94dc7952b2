"""What the pages point to exists: files, headings, and the messages that they quote."""

import ast
import re

import pytest

from tests.docs.pages import PAGES, ROOT, prose_of

LINKED_PAGES = [*PAGES, ROOT / "benchmarks/README.md"]
SOURCE_FOLDERS = ("app", "cli", "client", "optimizer", "store", "worker")


def anchors_in(page):
    """As GitHub derives them from headings."""
    headings = re.findall(r"^#+ (.+)", prose_of(page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_in(page):
    """The file and the anchor of each link that stays in the repository."""
    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose_of(page.read_text("utf-8")))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


def texts_in_the_source():
    for folder in SOURCE_FOLDERS:
        for file in (ROOT / folder).rglob("*.cc"):
            yield file.read_text("utf-8")
        for file in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_text("utf-8"))):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value


@pytest.mark.parametrize("page", LINKED_PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_in(page)
        if not target.exists() or (anchor and anchor not in anchors_in(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert set(others) - {target for target, _ in links_in(readme)} == set()


def test_troubleshooting_quotes_real_messages():
    page = (ROOT / "docs/troubleshooting.md").read_text("utf-8")
    quotes = re.findall(r'^\| "(.+?)" \|', page, re.MULTILINE)
    source = "\n".join(texts_in_the_source())

    assert quotes
    assert [q for q in quotes if not all(part.strip() in source for part in q.split("…"))] == []
