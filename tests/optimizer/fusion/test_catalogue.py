import re
from pathlib import Path

from fusewright.optimizer.fusion import catalogue

MANUAL = Path(__file__).parents[3] / "docs" / "fusion.md"


def test_the_manual_lists_each_rule_once():
    ids = [rule.id for rule in (*catalogue.SHARED, *(rule for rule, _ in catalogue.FINAL))]
    listed = re.findall(r"^\| `(?!group-)([\w-]+)` \|", MANUAL.read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(set(ids)) == sorted(ids)
