"""The steps and their caching, with a small model and a shell script in the product's place."""

import os
import re
from functools import partial
from pathlib import Path

import onnx_ir as ir
import pytest
from PIL import Image

from benchmarks.zoo import steps
from benchmarks.zoo.command import main
from benchmarks.zoo.datasets import PARTS
from benchmarks.zoo.folder import staged
from benchmarks.zoo.models import MODELS
from benchmarks.zoo.peers import PEERS, Peer
from fusewright.optimizer.options import parse_options
from tests.graphs import parse_model

ROOT = Path(__file__).parents[3]
ALL_STEPS = ["building", "onnxslim", "fusewright", "judging"]
POOLING = "g (float[1,3,240,320] input) => (float[1,3,1,1] y) { y = GlobalAveragePool(input) }"
PRODUCT = """#!/bin/sh
[ "$1" = --version ] && echo "fusewright 9" && exit
[ -e "$0.broken" ] && exit 1
mkdir "$4" && cp "$2" "$4/model.onnx"
"""


def refuse(_task):
    raise steps.StepError("unsupported op")


@pytest.fixture
def benchmark(tmp_path, monkeypatch, capfd):
    """Runs the command; returns its exit code, the steps that ran, and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(steps, "isolated", lambda work: work())
    copying = Peer("onnxslim", lambda task: task.target.write_bytes(task.source.read_bytes()))
    monkeypatch.setitem(PEERS, "onnxslim", copying)
    monkeypatch.setitem(PEERS, "ort_7bit", Peer("ort_7bit", refuse))
    for part in PARTS:
        Path(part).mkdir()
        for colour in ("red", "blue"):
            Image.new("RGB", (8, 8), colour).save(f"{part}/{colour}.png")
    ir.save(parse_model(POOLING), "face.onnx")
    Path("product").write_text(PRODUCT)
    Path("product").chmod(0o755)

    def run(flags=""):
        usual = "--images . --ultraface face.onnx --fusewright ./product --rounds 1"
        code = main(f"{usual} --models ultraface --peers onnxslim {flags}".split())
        out, err = capfd.readouterr()
        return code, re.findall(r"== \w+: (\w+)", err), out

    return run


def test_a_second_run_and_the_table_flag_print_the_stored_result(benchmark):
    code, ran, table = benchmark()
    assert (code, ran) == (0, ALL_STEPS)
    assert re.search(r"\| ultraface \| [\d.]+ / exact \|( +\|){4} [\d.]+ / exact \|  \|", table)
    assert "with fusewright 9, onnxruntime" in table
    assert benchmark() == (0, [], table)
    assert benchmark("--table --redo job") == (0, [], table)


@pytest.mark.parametrize(
    ("flags", "repeated"),
    [
        ("--redo job", ["fusewright", "judging"]),
        ("--redo build", ALL_STEPS),
        ("--samples 2", ["judging"]),
        ("--peers", ["judging"]),
    ],
)
def test_only_what_changed_runs_again(benchmark, flags, repeated):
    benchmark()
    assert benchmark(flags)[:2] == (0, repeated)


def test_a_run_resumes(benchmark):
    assert benchmark("--steps build peers")[:2] == (0, ALL_STEPS[:2])
    assert benchmark()[:2] == (0, ALL_STEPS[2:])


def test_a_peers_failure_is_a_stored_result(benchmark):
    code, _, table = benchmark("--peers ort_7bit ort_dynamic")
    assert code == 0
    assert table.endswith("\n\n- ultraface, ort_7bit: unsupported op\n")
    assert benchmark("--peers ort_7bit") == (0, [], table)


def test_a_failed_job_is_not_credited_with_an_earlier_model_and_is_tried_again(benchmark):
    benchmark()
    Path("product.broken").touch()
    code, _, table = benchmark("--redo job")
    assert code == 1
    assert "| failed |  |" in table
    assert "the job ended with exit code 1" in table
    Path("product.broken").unlink()
    assert benchmark()[:2] == (0, ["fusewright", "judging"])


def test_models_without_data_are_skipped_with_the_reason(benchmark):
    code, ran, table = benchmark("--models ultraface minilm --ultraface absent.onnx")
    assert (code, ran) == (1, [])
    assert "- ultraface: skipped: --ultraface absent.onnx is not UltraFace's" in table
    assert "- minilm: skipped: needs --sentences" in table


def test_an_interrupted_step_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "model.onnx") as target:
        target.touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_a_tools_crash_ends_only_its_own_process():
    with pytest.raises(steps.StepError, match="crashed"):
        steps.isolated(partial(os._exit, 1))


def test_the_product_accepts_every_models_options():
    for model in MODELS.values():
        assert parse_options(model.options).model_dump(exclude_unset=True) == model.options


def test_shared_packages_are_pinned_as_in_the_product():
    product = re.findall(r"^\S+==\S+", (ROOT / "requirements.lock").read_text(), re.M)
    ours = re.findall(r"^\S+==\S+", (ROOT / "benchmarks/requirements.txt").read_text(), re.M)
    names = {pin.partition("==")[0] for pin in product}
    shared = {pin for pin in ours if pin.partition("==")[0] in names}
    assert any(pin.startswith("onnxruntime==") for pin in shared)
    assert shared <= set(product)
