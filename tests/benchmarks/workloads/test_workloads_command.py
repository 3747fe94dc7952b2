"""The three steps, with a small image encoder and a shell script in the product's place."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from PIL import Image

from benchmarks.workloads import steps
from benchmarks.workloads.catalogue import WORKLOADS
from benchmarks.workloads.command import main
from benchmarks.zoo.datasets import PARTS
from fusewright.optimizer.options import parse_options
from tests.graphs import parse_model

ENCODER = """
g (float[1,3,2,2] pixel_values) => (float[1,1,12] y) {
    scaled = Mul(pixel_values, sign)
    shape = Constant<value_ints=[1, 1, 12]>()
    y = Reshape(scaled, shape)
}
"""
PREPROCESSING = {
    "size": {"shortest_edge": 4},
    "crop_size": {"height": 2, "width": 2},
    "resample": 3,
    "rescale_factor": 1,
    "image_mean": [0, 0, 0],
    "image_std": [1, 1, 1],
}
PRODUCT = """#!/bin/sh
[ "$1" = --version ] && echo "fusewright 9" && exit
[ -e "$0.broken" ] && exit 1
echo "$@" > "$0.arguments" && mkdir -p "$4" && cp "$2/model.onnx" "$4"
"""
RESULT = Path("work/results/dinov2")


def save_encoder(path, sign):
    ir.save(parse_model(ENCODER, sign=np.float32(sign)), path)


class Exporter:
    tool = None

    def write(self, target, _pythons):
        target.mkdir()
        save_encoder(target / "model.onnx", 1)
        (target / "preprocessor_config.json").write_text(json.dumps(PREPROCESSING))


@pytest.fixture
def benchmark(tmp_path, monkeypatch, capfd):
    """Runs the command; returns its exit code and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(steps, "isolated", lambda work: work())
    small = replace(WORKLOADS["dinov2"], exporter=Exporter(), portable=[])
    monkeypatch.setitem(WORKLOADS, "dinov2", small)
    for part in PARTS:
        Path(part).mkdir()
        for colour in ("red", "blue"):
            Image.new("RGB", (8, 6), colour).save(f"{part}/{colour}.png")
    Path("product").write_text(PRODUCT)
    Path("product").chmod(0o755)

    def run(flags):
        usual = "--work work --images . --fusewright ./product --rounds 1 --no-peers"
        return main(f"{usual} {flags}".split()), capfd.readouterr().out

    return run


def test_a_workload_is_built_optimized_without_its_evaluation_samples_and_judged(benchmark):
    code, table = benchmark("dinov2")
    assert code == 0
    assert "| dinov2, 2 photos | mean cosine | 1 |  | 1 | ≥ 0.99: met | none |" in table
    assert Path("product.arguments").read_text().split() == [
        *("optimize", "work/dinov2/model", "--out", str(RESULT)),
        *("--calibration", "work/dinov2/calibration", "--options", "{}"),
    ]


def test_a_wrong_model_misses_its_target_and_a_broken_one_is_listed(benchmark):
    benchmark("--steps build job dinov2")
    save_encoder(RESULT / "model.onnx", -1)
    (RESULT / "model.native.onnx").write_text("broken")
    code, table = benchmark("--steps judge dinov2")
    assert code == 1
    assert "| -1 | ≥ 0.99: **missed** | failed | ≥ 0.99: **missed** |" in table
    assert "- dinov2, native: " in table


def test_a_failed_job_is_not_credited_with_an_earlier_model(benchmark):
    benchmark("--steps build job dinov2")
    Path("product.broken").touch()
    assert benchmark("dinov2") == (1, "- dinov2: failed: the job ended with exit code 1\n")


def test_what_cannot_run_is_skipped_with_the_reason(benchmark):
    code, notes = benchmark("--steps build judge dinov2 piper")
    assert code == 1
    assert "model.onnx is missing; add the step `job`" in notes
    assert "- piper: skipped: needs --sentences" in notes


@pytest.mark.parametrize("flags", ["--steps judge dinov3", "--steps dinov2", "--results work"])
def test_a_mistaken_command_runs_nothing(benchmark, flags):
    with pytest.raises(SystemExit, match="2"):
        benchmark(flags)
    assert not Path("work").exists()


def test_the_product_accepts_every_workloads_options():
    for workload in WORKLOADS.values():
        assert parse_options(workload.options).model_dump(exclude_unset=True) == workload.options
