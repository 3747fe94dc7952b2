"""What Fusewright writes gives the same answers on every release of ONNX Runtime from 1.18 on."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer.artifacts import LIBRARIES
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.library import describe_library, library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.runtimes.session import Session
from tests.conftest import lacking
from tests.older_runtimes import cases
from tests.older_runtimes.cases import OPSETS, SEEDS
from tests.optimizer.native.models import STORED_ABI_1, small_resnet
from tests.optimizer.quantization.test_random_runs import random_run

pytestmark = pytest.mark.older_runtimes

PYTHONS = {Path(v).name: f"{v}/bin/python" for v in os.environ.get("RUNTIME_VENVS", "").split()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """NAME.onnx and NAME.npz for each case."""
    if not PYTHONS:
        lacking("RUNTIME_VENVS names no older runtime: run `make test-runtimes`")
    models = {f"nodes{opset}": cases.every_node(opset) for opset in OPSETS}
    for opset in OPSETS:
        models[f"dense{opset}"] = cases.dense_forms(opset, tmp_path_factory.mktemp("dense"))
        models[f"language{opset}"] = cases.language_nodes(opset)
        models |= {f"{op}{opset}": cases.recurrent_node(op, opset) for op in ("LSTM", "GRU")}
        models[f"winograd{opset}"] = cases.byte_winograd(opset)
    for seed in SEEDS:
        pair = cases.random_network(seed, tmp_path_factory.mktemp("network"))
        models |= dict(zip((f"network{seed}-portable", f"network{seed}-native"), pair, strict=True))
        net, run = random_run(seed, tmp_path_factory.mktemp("run"))
        models[f"run{seed}-portable"] = run, net.feeds[0]
        models[f"run{seed}-native"] = lower(run).model, net.feeds[0]
    for job in cases.JOBS:
        files = cases.delivered(job, tmp_path_factory.mktemp(job))
        models |= {f"{job}-{role}": case for role, case in files.items()}
    models |= {name: cases.tuned(name, tmp_path_factory.mktemp(name)) for name in cases.TUNED}
    models |= {f"branch{first}": cases.in_a_branch(first) for first in (False, True)}
    models["padded"] = cases.padded_batch()
    models["abi1"] = ir.load(STORED_ABI_1), small_resnet()[1]
    folder = tmp_path_factory.mktemp("cases")
    for name, (model, feed) in models.items():
        ir.save(model, folder / f"{name}.onnx")
        np.savez(folder / f"{name}.npz", **feed)
    return folder


@pytest.fixture(scope="module", params=[*PYTHONS, "pinned"])
def release(request):
    return request.param


@pytest.fixture(scope="module")
def runs(release, folder):
    script = Path(__file__).with_name("run_there.py")
    library = library_path(release if release in LIBRARIES else None)  # See .ci/check-platforms.
    command = [PYTHONS.get(release, sys.executable), "-I", script, folder, library]
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    # Under Wine, Python starts only if all three streams are pipes.
    run = subprocess.run(command, env=environment, input="", capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def assert_same_answers(name, folder, runs, error, ways=("without", "with"), idle=()):
    """Each output is within this share of its own spread, and every native op ran as a kernel."""
    path = folder / f"{name}.onnx"
    expected = Session(path, threads=1, optimize=False).run(dict(np.load(folder / f"{name}.npz")))
    for way in ways:
        run = runs[name][way]
        assert "error" not in run, f"{way} the library: {run['error']}"
        got = np.load(folder / run["outputs"])
        for output, wanted in expected.items():
            assert (got[output].shape, got[output].dtype) == (wanted.shape, wanted.dtype)
            noise = np.sqrt(np.mean(np.square(got[output].astype(float) - wanted)))
            assert noise <= error * wanted.std() + 1e-6, f"{output}, {way} the library"
    nodes = [node for node in ops.native_nodes(ir.load(path)) if node.name not in idle]
    assert {node.op_type for node in nodes} <= {*runs[name]["with"]["ops"]}


def test_the_library_picks_the_best_instruction_set(release, runs):
    """The plain one gives the same answers, so no other test would notice."""
    best = describe_library(library_path()).instruction_set
    assert runs["instruction_set"] == ("neon_dot" if release == "linux-aarch64" else best)


@pytest.mark.parametrize("opset", OPSETS)
def test_every_native_op_and_step(opset, folder, runs):
    assert_same_answers(f"nodes{opset}", folder, runs, error=1e-3)


@pytest.mark.parametrize("opset", OPSETS)
def test_every_form_of_a_dense_layer(opset, folder, runs):
    assert_same_answers(f"dense{opset}", folder, runs, error=0.02)


@pytest.mark.parametrize("opset", OPSETS)
def test_the_ops_for_language_models(opset, folder, runs):
    assert_same_answers(f"language{opset}", folder, runs, error=0.01)


@pytest.mark.parametrize("role", ["portable", "native"])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", ["network", "run"])
def test_random_networks(kind, seed, role, folder, runs):
    assert_same_answers(f"{kind}{seed}-{role}", folder, runs, error=0.05)


@pytest.mark.parametrize("name", cases.TUNED)
def test_the_runtimes_own_ops_that_tuning_writes(name, folder, runs):
    assert_same_answers(name, folder, runs, error=1e-5)


@pytest.mark.parametrize(("first", "idle"), [(False, "left"), (True, "right")])
def test_kernels_in_a_branch(first, idle, folder, runs):
    assert_same_answers(f"branch{first}", folder, runs, error=0.01, idle=[idle])


def test_layers_that_skip_padding(folder, runs):
    assert_same_answers("padded", folder, runs, error=0.01)


def test_a_model_of_abi_1_is_right_with_the_library(folder, runs):
    assert_same_answers("abi1", folder, runs, error=1e-3, ways=["with"])


@pytest.mark.parametrize("job", cases.JOBS)
def test_the_files_of_a_job(job, folder, runs, release):
    assert_same_answers(f"{job}-fused", folder, runs, error=1e-4)
    if job.endswith("int4") and "-1.18." in release:
        # The type is newer than this release, as the report says. It must fail aloud.
        assert "tensor(int4)" in runs[f"{job}-portable"]["without"]["error"]
        return
    assert_same_answers(f"{job}-portable", folder, runs, error=0.05)
    if job.endswith("int8"):
        assert_same_answers(f"{job}-native", folder, runs, error=0.02)
