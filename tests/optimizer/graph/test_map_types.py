import numpy as np
import onnx
from onnx_ir.passes.common import ShapeInferencePass

from fusewright.optimizer.graph.files import save_model
from tests.graphs import parse_model, run_model

CLASSIFIER = """g (float[N, 2] x) => (seq(map(int64, float)) scores) {
    scores = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 7]>(x) }"""


def test_zipmap_output_keeps_its_type(tmp_path):
    model = parse_model(CLASSIFIER, domains={"ai.onnx.ml": 1}).clone()
    ShapeInferencePass()(model)
    saved = onnx.load(save_model(model, tmp_path / "model.onnx"))
    onnx.checker.check_model(saved, full_check=True)
    assert saved.graph.output[0].type == onnx.parser.parse_graph(CLASSIFIER).output[0].type
    feed = {"x": np.array([[0.25, 0.75]], np.float32)}
    assert run_model(model, feed, tmp_path)["scores"] == [{3: 0.25, 7: 0.75}]
