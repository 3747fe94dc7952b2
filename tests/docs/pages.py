"""Finds the examples in a Markdown page."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

_FENCED = re.compile(
    r"^[ \t]*(?P<fence>```+|~~~+)[ \t]*(?P<language>\w*)[^\n]*\n"
    r"(?P<code>.*?)^[ \t]*(?P=fence)[ \t]*$",
    re.MULTILINE | re.DOTALL,
)
_EXCUSE = re.compile(r"<!-- not run: \S[^\n]*-->\s*\Z")
_KINDS = {"sh": "sh", "bash": "sh", "shell": "sh", "python": "python", "py": "python"}
_KINDS |= {"cpp": "cpp", "js": "js"}
_RECIPES = {"github": r"^ +runs-on:", "gitlab": r"^ +script:"}


@dataclass(frozen=True)
class Example:
    line: int
    kind: str
    """sh, python, cpp, js, github or gitlab."""
    code: str


def examples_in(markdown):
    """Those that must run."""
    examples = []
    for block in _FENCED.finditer(markdown):
        before, code = markdown[: block.start()], textwrap.dedent(block["code"])
        kind = _kind_of(block["language"].lower(), code)
        if kind and not _EXCUSE.search(before):
            examples.append(Example(before.count("\n") + 1, kind, code))
    return examples


def prose_of(markdown):
    return _FENCED.sub("", markdown)


def _kind_of(language, code):
    if language in ("yaml", "yml"):
        return next((kind for kind, sign in _RECIPES.items() if re.search(sign, code, re.M)), None)
    return _KINDS.get(language)
