"""The library answers a model or an input that it cannot run with an error, never a crash."""

from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer.errors import OptimizerError
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.library import describe_library, library_path
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from tests.optimizer.native.models import (
    layer,
    one_node,
    random_levels,
    random_weights,
    run_kernels,
)

WEIGHTS = random_weights(6, 4, 3, 3)
FEED = {"x": random_levels(1, 5, 5, 4)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"abi": ops.ABI_VERSION + 1}, f"this library ends at {ops.ABI_VERSION}"),
        ({"abi": 1.0}, "'abi' is missing or has the wrong type"),
        ({"strides": [0, 1]}, "'strides' holds 0"),
        ({"pads": [1, 1]}, "'pads' must hold 4 values"),
        ({"pads": [0, 0, 0, 2**62]}, "'pads' holds"),
        ({"group": 4}, "'group' must divide"),
        ({"input_zero_point": 256}, "'input_zero_point' holds 256"),
        ({"steps": "mish", "step_arguments": [0.0]}, "unknown step 'mish'"),
        ({"steps": "clip", "step_arguments": [0.0]}, "too short"),
        ({"steps": "leaky_relu", "step_arguments": [0.0, 1.0]}, "too long"),
        ({"steps": "leaky_relu", "step_arguments": [float("nan")]}, "must be finite"),
        ({"steps": "add", "step_arguments": [1.0, 0.0]}, "needs an input of its own"),
    ],
)
def test_bad_attributes(changes, message, tmp_path):
    model = layer(ops.CONV, WEIGHTS)
    for attribute in ir.convenience.convert_attributes(changes):
        model.graph[0].attributes[attribute.name] = attribute
    with pytest.raises(RuntimeRefusalError, match=message):
        run_kernels(model, FEED, tmp_path)


@pytest.mark.parametrize(
    ("index", "array", "message"),
    [
        (1, random_weights(6, 4, 3), "must have 4 axes"),
        (1, np.zeros((6, 65537, 1, 1), np.int8), "65536 products at most"),
        (2, np.ones(5, np.float32), "the scale must hold one finite value for each of 6"),
        (3, np.full(6, np.inf, np.float32), "the bias must hold one finite value"),
    ],
)
def test_bad_constants(index, array, message, tmp_path):
    model = layer(ops.CONV, WEIGHTS)
    constant = model.graph[0].inputs[index]
    constant.const_value, constant.shape = ir.tensor(array), ir.Shape(array.shape)
    with pytest.raises(RuntimeRefusalError, match=message):
        run_kernels(model, FEED, tmp_path)


def test_weights_that_a_caller_could_replace_are_refused(tmp_path):
    model = layer(ops.CONV, WEIGHTS)
    model.graph.inputs.append(model.graph[0].inputs[1])
    with pytest.raises(RuntimeRefusalError, match="the weights must be an initializer"):
        run_kernels(model, FEED, tmp_path)


@pytest.mark.parametrize(
    ("images", "operand", "message"),
    [
        ((5, 5, 4), (1,), "must have 4 axes"),
        ((1, 5, 5, 3), (1,), "must end in 4 channels"),
        ((1, 2, 5, 4), (1,), "smaller than the window"),
        ((1, 5, 5, 4), (1, 2, 3, 6), r"cannot broadcast \[1, 3, 3, 6\] with \[1, 2, 3, 6\]"),
    ],
)
def test_bad_conv_inputs(images, operand, message, tmp_path):
    model = layer(ops.CONV, WEIGHTS, [ops.EpilogueStep("add", (1, 0))])
    feed = {"x": random_levels(*images), "operand": random_levels(*operand)}
    with pytest.raises(RuntimeRefusalError, match=message):
        run_kernels(model, feed, tmp_path)


def test_a_size_that_would_wrap_is_refused(tmp_path):
    """The sums are 2^11 images of 2^21 by 2^21 pixels and 2^11 channels: 2^64 in all."""
    weights = random_weights(2**11, 1, 2, 2)
    model = layer(ops.CONV, weights, [ops.EpilogueStep("add", (1, 0))], pads=[2**20] * 4)
    feed = {"x": random_levels(2**11, 1, 1, 1), "operand": random_levels(2, 1, 1, 1, 1)}
    with pytest.raises(RuntimeRefusalError, match=r"2097152, 2097152, 2048\] is too large"):
        run_kernels(model, feed, tmp_path)


def test_an_empty_output_needs_no_sums_however_many_they_are(tmp_path):
    model = layer(ops.CONV, WEIGHTS, [ops.EpilogueStep("add", (1, 0))], pads=[2**17] * 4)
    output = run_kernels(model, FEED | {"operand": random_levels(0, 1, 1, 1)}, tmp_path)["y"]
    assert output.shape == (0, 2**18 + 3, 2**18 + 3, 6)


def test_bad_matmul_input(tmp_path):
    with pytest.raises(RuntimeRefusalError, match="must end in 7 channels"):
        run_kernels(layer("Int8MatMul", random_weights(3, 7)), FEED, tmp_path)


def test_bad_scale(tmp_path):
    model = one_node(ops.QUANTIZE, [], {"scale": 0.0, "output_zero_point": 0})
    with pytest.raises(RuntimeRefusalError, match="'scale' must be positive"):
        run_kernels(model, {"x": np.zeros((1, 1, 1, 1), np.float32)}, tmp_path)


def test_an_unknown_instruction_set_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("FUSEWRIGHT_ISA", "mmx")
    with pytest.raises(RuntimeRefusalError, match=r"'mmx'; unset it, or choose from .*plain"):
        run_kernels(layer(ops.CONV, WEIGHTS), FEED, tmp_path)
    with pytest.raises(OptimizerError, match="FUSEWRIGHT_ISA"):
        describe_library(library_path())


def test_the_instruction_set_is_the_best_that_linux_lists(monkeypatch):
    monkeypatch.delenv("FUSEWRIGHT_ISA", raising=False)
    flags = set(Path("/proc/cpuinfo").read_text().split())
    by_flag = {"asimddp": "neon_dot", "asimd": "neon"}
    by_flag |= {name: name for name in ("avx512_vnni", "avx_vnni", "avx2")}
    best = next((name for flag, name in by_flag.items() if flag in flags), "plain")
    assert describe_library(library_path()).instruction_set == best


def test_a_missing_library_says_how_to_build_it(monkeypatch, tmp_path):
    monkeypatch.setattr("fusewright.optimizer.native.__path__", [str(tmp_path)])
    with pytest.raises(OptimizerError, match="make install"):
        library_path()
