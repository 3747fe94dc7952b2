from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.build import build
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.query import constant_of
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal, parse_model


def with_external_data(folder, **weights):
    graph = f"g (float[2] x) => (float[2] y) {{ y = Sum(x, {', '.join(weights)}) }}"
    path = folder / "original.onnx"
    ir.save(parse_model(graph, **weights), path, external_data="weights", size_threshold_bytes=0)
    return ir.load(path)


def test_a_model_is_saved_while_views_of_its_weights_live(tmp_path):
    model = with_external_data(tmp_path, w=normal(2))
    view = constant_of(model.graph.initializers["w"])[:]
    saved = save_model(model, tmp_path / "saved.onnx")
    np.testing.assert_array_equal(Session(saved).run({"x": view})["y"], 2 * normal(2))


def test_many_weights_hold_one_file_descriptor(tmp_path):
    weights = {f"w{seed}": normal(2, seed=seed) for seed in range(50)}
    model = with_external_data(tmp_path, **weights)
    arrays = {name: constant_of(value) for name, value in model.graph.initializers.items()}
    build(model, [rule.id for rule in catalogue.SHARED], tmp_path)
    opened = [link.resolve() for link in Path("/proc/self/fd").iterdir()]
    assert opened.count((tmp_path / "weights").resolve()) == 1
    np.testing.assert_equal(arrays, weights)


@pytest.mark.parametrize("name", ["BFLOAT16", "BOOL", "FLOAT16", "INT4", "INT64"])
def test_weights_keep_their_type_and_values(tmp_path, name):
    w = np.array([[1, 0, 3]]).astype(ir.DataType[name].numpy())
    found = constant_of(with_external_data(tmp_path, w=w).graph.initializers["w"])
    assert (found.dtype, found.tolist()) == (w.dtype, w.tolist())
