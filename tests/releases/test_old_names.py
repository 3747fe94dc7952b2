"""The first release installed `optimizer` and `fusewright_client`. Both still import."""

import json
import subprocess
import sys

import pytest


def python(folder, *arguments):
    """Away from the checkout, whose own `optimizer` folder would be found first."""
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_old_names_give_the_objects_of_today(tmp_path):
    program = """
import optimizer, optimizer.render.page, fusewright_client, fusewright_client.errors
from optimizer.options import Options
from optimizer.render import page
from fusewright_client import *
import fusewright.optimizer.reporting.render.page as todays_page, fusewright.client

assert page is optimizer.render.page is todays_page
assert todays_page.__spec__.name == todays_page.__name__
assert Options is optimizer.Options is fusewright.Options
assert Client is fusewright.Client
assert fusewright_client.errors.InputError is InputError is fusewright.client.InputError
"""
    python(tmp_path, "-c", program)


def test_what_was_renamed_keeps_its_old_name(tmp_path):
    program = """
from optimizer.measure.duel import duel
from optimizer.quantization.rules import Layout, Rules
from fusewright.optimizer.quantization import rules

assert Rules is rules.Rules and isinstance(Rules.layout, Layout) and callable(duel)
"""
    python(tmp_path, "-c", program)


def test_the_old_names_stay_light(tmp_path):
    program = "import optimizer.render.page, fusewright_client, sys; print(*sys.modules)"
    assert not {"numpy", "onnx", "onnxruntime"} & set(python(tmp_path, "-c", program).split())


@pytest.mark.parametrize("name", ["optimizer.nothing", "optimizer.render.nothing"])
def test_a_module_that_never_was_is_missing_under_the_name_asked_for(tmp_path, name):
    program = f"try: import {name}\nexcept ModuleNotFoundError as error: print(error.name)"
    assert python(tmp_path, "-c", program).strip() == name


def test_targets_are_listed_by_the_old_command(tmp_path):
    assert "cpu" in json.loads(python(tmp_path, "-m", "optimizer.targets"))["targets"]


def test_a_users_own_optimizer_module_disturbs_nothing(tmp_path):
    program = """
import sys, types
sys.modules["optimizer"] = mine = types.ModuleType("optimizer")
import fusewright, fusewright_client

assert fusewright.Client is fusewright_client.Client and fusewright.Options
assert sys.modules["optimizer"] is mine
"""
    python(tmp_path, "-c", program)
