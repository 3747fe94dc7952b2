import re

import pytest
from typer.testing import CliRunner

from fusewright.cli.main import app
from fusewright.store import keys
from fusewright.store.backends import open_database
from tests.backends import embedded_settings


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.delenv("FUSEWRIGHT_DATABASE_URL", raising=False)
    monkeypatch.setattr("fusewright.store.logs.configure_logging", lambda **_: None)
    return lambda *words: CliRunner().invoke(app, ["keys", *words, "--data-dir", str(tmp_path)])


def role_of(secret, folder):
    with open_database(embedded_settings(folder)).transaction() as session:
        key = keys.for_secret(session, secret)
        return key and key.role


def test_create_prints_the_key_alone_and_the_first_is_an_admins(run, tmp_path):
    made = [run("create", "ops"), run("create", "ci"), run("create", "tv", "--role", "read")]
    assert all(re.fullmatch(r"fw_\w+\n", result.stdout) for result in made)
    assert [role_of(each.stdout.strip(), tmp_path) for each in made] == ["admin", "submit", "read"]
    listed = run("list").stdout
    assert [line.split()[-1] for line in listed.splitlines()] == ["NAME", "tv", "ci", "ops"]


def test_a_key_is_revoked_by_its_name_unless_that_is_shared(run, tmp_path):
    old, new = (run("create", "ci").stdout.strip() for _ in range(2))
    refused = run("revoke", "ci")
    assert (refused.exit_code, "Name one by its id" in refused.stderr) == (2, True)
    assert run("revoke", old.split("_")[1]).exit_code == 0
    assert (role_of(old, tmp_path), role_of(new, tmp_path)) == (None, "submit")
    assert run("revoke", "ci").exit_code == 0
    assert role_of(new, tmp_path) is None
    assert run("revoke", "ci").exit_code == 2


@pytest.mark.parametrize("words", [[""], ["two\nlines"], ["ci", "--role", "boss"]])
def test_a_wrong_name_or_role_is_refused(run, words):
    result = run("create", *words)
    assert (result.exit_code, result.stdout) == (2, "")


def test_a_misspelt_folder_is_not_created_by_a_look(run, tmp_path):
    assert str(tmp_path) in run("create", "ops").stderr
    result = CliRunner().invoke(app, ["keys", "list", "--data-dir", str(tmp_path / "taem")])
    assert (result.exit_code, (tmp_path / "taem").exists()) == (2, False)


def test_without_an_admin_key_there_is_a_warning_and_the_next_key_is_one(run, tmp_path):
    assert "No admin key" not in run("create", "ops").stderr
    assert "No admin key" in run("revoke", "ops").stderr
    assert role_of(run("create", "again").stdout.strip(), tmp_path) == "admin"
    assert "not blank" in run("create", " ").stderr
