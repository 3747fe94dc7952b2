"""The command around a comparison on this machine. test_submit.py has one on a server."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest

from fusewright import optimizer
from fusewright.optimizer.errors import InvalidModelError
from fusewright.optimizer.options import Options
from fusewright.optimizer.report import Gate
from tests.optimizer.reporting.render.cases import comparison_report
from tests.optimizer.reports import make_gate


@pytest.fixture
def library(monkeypatch):
    library = Mock(return_value=comparison_report())
    monkeypatch.setitem(vars(optimizer), "compare", library)
    return library


@pytest.fixture
def compare(fusewright, library):
    files = ("a.onnx", "b.onnx", "--evaluation", "samples.npz", "--out", "out")
    return lambda *words: fusewright("compare", *files, *words)


def test_it_shows_a_and_b_and_lists_only_its_own_files(compare, library):
    Path("out").mkdir()
    for name in ("model.onnx", "report.md"):
        Path("out", name).write_text("x")

    result = compare("--evaluation", "e.npz", "--max-regression-pct", "3")

    assert result.exit_code == 0
    assert ["A", "B"] in [line.split() for line in result.stdout.splitlines()]
    assert result.stdout.partition("Files in out\n")[2].split()[0] == "report.md"
    assert library.call_args.args == (Path("a.onnx"), Path("b.onnx"), Path("out"))
    assert library.call_args.kwargs["evaluation"] == Path("e.npz")
    assert library.call_args.kwargs["options"] == Options(gate={"max_regression_pct": 3})


def test_exit_codes(compare, library):
    gate = Gate(**make_gate(passed=False))
    library.return_value = comparison_report().model_copy(update={"gate": gate})
    gated = compare("--json")
    library.side_effect = InvalidModelError("B does not match A.")
    refused = compare("--json")

    assert (gated.exit_code, json.loads(gated.stdout)["kind"]) == (3, "comparison")
    assert (refused.exit_code, json.loads(refused.stdout)["error"]["code"]) == (2, "invalid_model")


def test_the_environment_alone_sends_no_model_away(compare, library, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_SERVER", "not a URL")

    assert compare().exit_code == 0
    library.assert_called_once()


def test_flags_for_a_server_need_one(compare, library):
    result = compare("--no-wait")

    assert result.exit_code == 2
    assert "Add --server" in result.stderr
    library.assert_not_called()
