from collections import Counter

import numpy as np
import onnx
import pytest

from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.workload.example import write_example


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "not" / "yet" / "there"
    write_example(folder)
    return folder


@pytest.fixture(scope="module")
def images(folder):
    return np.load(folder / "samples.npz")["image"]


def test_the_model_is_valid_and_shows_each_kind_of_fusion(folder):
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)

    ops = Counter(node.op_type for node in model.graph.node)
    convs = [node for node in model.graph.node if node.op_type == "Conv"]
    assert ops["BatchNormalization"] == ops["Conv"]
    assert {"Add", "Relu", "LeakyRelu", "MaxPool", "GlobalAveragePool", "Gemm"} <= ops.keys()
    assert {len(conv.input) for conv in convs} == {2, 3}
    assert 0 < sum("shortcut" in conv.name for conv in convs) < ops["Add"]


def test_most_of_the_output_varies_between_samples(folder, images):
    scores = Session(folder / "model.onnx").run({"image": images})["scores"]

    assert scores.shape == (128, 10)
    assert scores.var(axis=0).sum() > 0.9 * np.square(scores).mean(axis=0).sum()
    assert len(set(scores.argmax(axis=1))) >= 8


def test_each_batchnorm_holds_the_statistics_of_its_real_input(folder, images, tmp_path):
    model = onnx.load(folder / "model.onnx")
    weights = {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}
    norms = [node for node in model.graph.node if node.op_type == "BatchNormalization"]
    model.graph.output.extend(onnx.ValueInfoProto(name=norm.input[0]) for norm in norms)
    onnx.save(model, tmp_path / "tapped.onnx")

    values = Session(tmp_path / "tapped.onnx", optimize=False).run({"image": images[:48]})

    for source, _, _, mean, variance in (norm.input for norm in norms):
        np.testing.assert_allclose(values[source].mean((0, 2, 3)), weights[mean], atol=2e-3)
        np.testing.assert_allclose(values[source].var((0, 2, 3)), weights[variance], rtol=1e-2)
