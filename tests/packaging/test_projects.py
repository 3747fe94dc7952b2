"""The files that describe the two installs agree. These tests are part of `make test`."""

import re
import tomllib
from itertools import chain

from packaging.requirements import Requirement

from tests.packaging.environments import CHECKOUT

FULL, CLIENT = (
    tomllib.loads((folder / "pyproject.toml").read_text())
    for folder in (CHECKOUT, CHECKOUT / "client")
)


def test_the_client_is_a_part_of_the_same_release():
    for field in ("version", "requires-python", "scripts"):
        assert CLIENT["project"][field] == FULL["project"][field]
    assert set(CLIENT["project"]["dependencies"]) < set(FULL["project"]["dependencies"])


def test_the_lock_pins_a_release_within_each_range():
    lock = (CHECKOUT / "requirements.lock").read_text()
    assert "://" not in lock
    pinned = dict(re.findall(r"^(\S+)==(\S+)", lock, re.MULTILINE))
    extras = FULL["project"]["optional-dependencies"].values()
    for line in chain(FULL["project"]["dependencies"], *extras):
        requirement = Requirement(line)
        assert pinned[requirement.name] in requirement.specifier, line


def test_the_wheel_and_the_image_get_every_linked_folder():
    linked = {each.name for each in (CHECKOUT / "src/fusewright").iterdir() if each.is_symlink()}
    packages = FULL["tool"]["scikit-build"]["wheel"]["packages"]
    assert {folder for name, folder in packages.items() if "/" in name} == linked
    copied = re.findall(r"^!(.+)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE)
    assert {folder.partition("/")[0] for folder in packages.values()} <= set(copied)
