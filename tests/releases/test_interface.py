"""Today's routes, fields, options, flags, settings and Python names against each release's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.app.conftest import application, shared_backends
from tests.releases.differences import breaks, http_interface

__all__ = ["application", "shared_backends"]


@pytest.fixture(scope="module")
def today():
    command = [sys.executable, "-P", Path(__file__).with_name("interface.py")]
    return json.loads(subprocess.check_output(command))


@pytest.mark.parametrize("kind", ["flags", "settings", "python"])
def test_what_programs_use_is_still_offered(release, today, kind):
    then = json.loads((release / "interface.json").read_text())[kind]
    assert then
    assert breaks(then, today[kind]) == []


def test_routes_fields_and_options_are_still_offered(release, application):
    then = http_interface(json.loads((release / "openapi.json").read_text()))
    assert "POST /v1/jobs request multipart/form-data options gate min_speedup" in then
    assert breaks(then, http_interface(application.openapi())) == []


@pytest.mark.parametrize(
    ("schema", "change", "complaint"),
    [
        ("Job", lambda job: job["properties"].pop("stage"), "stage is gone"),
        ("Job", lambda job: job["required"].remove("id"), "id: always_sent was True"),
        ("Job", lambda job: job["properties"]["id"].update(type="integer"), "id: gives"),
        ("Options", lambda o: o["properties"]["precision"]["enum"].pop(), "precision: values"),
        ("Options", lambda o: o["properties"]["threads"].update(default=2), "default was 1"),
        ("Options", lambda o: o["properties"]["threads"].update(maximum=2), "threads: maximum"),
        ("Options", lambda o: o.update(required=["seed"]), "seed: required was False"),
        (
            "Options",
            lambda options: (options["properties"].update(x={}), options.update(required=["x"])),
            "x is new, and required",
        ),
    ],
)
def test_a_break_is_noticed_and_named(release, schema, change, complaint):
    document = json.loads((release / "openapi.json").read_text())
    then = http_interface(document)
    change(document["components"]["schemas"][schema])
    found = breaks(then, http_interface(document))
    assert found and all(complaint in each for each in found)
