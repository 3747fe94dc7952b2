"""A kernel, a NativeOp and its entry in the catalogue make an op, here one with two outputs."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fusewright.optimizer.graph.editor import Editor
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.query import is_op
from fusewright.optimizer.native import catalogue, ops
from fusewright.optimizer.native.definitions import native_node
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.native_op import Match, NativeOp
from fusewright.optimizer.native.verify import Verifier
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal, op_types, parse_model, run_model
from tests.optimizer.native.lowering import ROWS, row_model
from tests.optimizer.native.models import FLOAT, Int8

SOURCES = Path(__file__).parents[3] / "optimizer" / "native" / "csrc"


def match(add, context):
    [sub] = [node for node in add.inputs[0].consumers() if is_op(node, "Sub")]
    return Match([sub, add], add.inputs, {}, "Sub+Add", to_float=True, further_outputs=sub.outputs)


OP = NativeOp(
    "SumAndDifference",
    "output = Add (first, second)  difference = Sub (first, second)",
    lambda node: is_op(node, "Add"),
    match,
    inputs=("first", "second"),
    further_outputs={"difference": FLOAT},
)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "example_ops.so"
    files = [*SOURCES.glob("runtime/*.cc"), SOURCES / "kernels" / "scratch.cc"]
    flags = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{SOURCES}"]
    example = Path(__file__).with_name("example_ops.cc")
    subprocess.run(["c++", *flags, example, *files, "-o", path], check=True)
    return path


@pytest.fixture
def listed():
    catalogue.OPS.insert(0, OP)
    yield
    del catalogue.OPS[0]


def one_node_model():
    model = parse_model("g (float[N,W] a, float[N,W] b) => () {}")
    node = native_node(Editor(model), "SumAndDifferenceToFloat", model.graph.inputs, "n", {}, "Add")
    node.outputs[0].name, node.outputs[1].name = "sum", "difference"
    model.graph.append(node)
    model.graph.outputs.extend(node.outputs)
    return model


def test_lowering_hands_every_output_to_its_readers(listed, tmp_path):
    body = "m = MatMul(input, w)  d = Sub(m, x)  n = Abs(d)  s = Add(m, x)  y = Max(n, s)"
    model = row_model(body, w=Int8((12, 12), axis=1))
    lowered = lower(model).model

    assert op_types(lowered)[-3:] == ["SumAndDifferenceToFloat", "Abs", "Max"]
    expected = run_model(model, ROWS, tmp_path, optimize=False)["y"]
    np.testing.assert_allclose(run_model(lowered, ROWS, tmp_path)["y"], expected, atol=1e-4)


@pytest.mark.parametrize(("second_op", "passes"), [("Sub", True), ("Mul", False)])
def test_verification_holds_every_output_to_the_definition(
    second_op, passes, listed, library, tmp_path
):
    catalogue.OPS[0] = replace(OP, body=OP.body.replace("Sub", second_op))
    feed = {"a": normal(3, 5), "b": normal(3, 5, seed=1)}
    [check] = Verifier(library, [feed], tmp_path, threads=1).check(one_node_model())
    assert (check.kernel_ran, check.passed) == (True, passes)


def test_runs_of_one_session_from_several_threads_share_no_scratch(listed, library, tmp_path):
    model = one_node_model()
    model.functions.clear()
    session = Session(save_model(model, tmp_path / "m.onnx"), threads=3, ops_library=library)
    shapes = [(1, 3), (64, 900), (7, 5000), (300, 40)]
    feeds = [{"a": normal(*shape), "b": normal(*shape, seed=1)} for shape in shapes] * 25
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(session.run, feeds))
    for feed, got in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(got["sum"], feed["a"] + feed["b"])
        np.testing.assert_array_equal(got["difference"], feed["a"] - feed["b"])


def test_a_thread_keeps_its_scratch_from_run_to_run(library, tmp_path):
    graph = f"g (float[4] x) => (float[4] y) {{ y = {ops.DOMAIN}.RecallToFloat<abi = 1>(x) }}"
    path = save_model(parse_model(graph, domains={ops.DOMAIN: 1}), tmp_path / "m.onnx")
    session, marker = Session(path, threads=1, ops_library=library), {"x": normal(4)}

    session.run(marker)
    with ThreadPoolExecutor(1) as other_thread:
        assert not other_thread.submit(session.run, {"x": normal(4, seed=1)}).result()["y"].any()
    np.testing.assert_array_equal(session.run(marker)["y"], marker["x"])
