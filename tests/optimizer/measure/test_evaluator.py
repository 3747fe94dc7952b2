import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.report import MAX_DB
from tests.graphs import normal, parse_model
from tests.optimizer.measure.evaluating import evaluator_of

TOP_K = """
g (float[1, 16] x) => (int64[1, 2] best) {
    scores = MatMul(x, w)  values, best = TopK(scores, two)
}
"""
NMS = """
g (float[1, 12, 16] x) => (int64[M, 3] kept) {
    boxes = MatMul(x, to_boxes)
    logits = MatMul(x, to_scores)  by_box = Sigmoid(logits)
    scores = Transpose<perm = [0, 2, 1]>(by_box)
    kept = NonMaxSuppression(boxes, scores, two, half, half)
}
"""
ZIP_MAP = """
g (float[1, 16] x) => (seq(map(int64, float)) y) {
    logits = MatMul(x, w)  p = Softmax(logits)
    y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1, 2, 3, 4, 5, 6, 7]>(p)
}
"""
W = normal(16, 8, scale=0.3)


def top_k(weights=W):
    return parse_model(TOP_K, w=weights, two=[2])


def nms():
    return parse_model(NMS, to_boxes=normal(16, 4), to_scores=normal(16, 2), two=[2], half=[0.5])


def test_an_error_that_the_selection_hides_is_seen_before_it(tmp_path):
    evaluator = evaluator_of(top_k(), normal(10, 1, 16), tmp_path)
    doubled = top_k(2 * W)
    fidelity = evaluator.evaluate(save_model(doubled, tmp_path / "doubled.onnx"), doubled).fidelity
    assert fidelity.metrics["agreement"].value == 100
    assert fidelity.output_sqnr_db["scores"] <= 0


def test_a_sample_that_does_not_run_is_named(tmp_path):
    with pytest.raises(InvalidSamplesError, match="does not run on row 1"):
        evaluator_of(top_k(), [normal(1, 16), normal(1, 3)], tmp_path)


@pytest.mark.parametrize(
    ("build", "shape", "judged"),
    [
        (top_k, (16,), {"scores"}),
        (nms, (12, 16), {"boxes", "scores", "logits"}),
        (lambda: parse_model(ZIP_MAP, domains={"ai.onnx.ml": 3}, w=W), (16,), {"y", "logits"}),
    ],
    ids=["TopK", "NMS", "ZipMap"],
)
def test_a_whole_job_judges_the_int8_model(tmp_path, monkeypatch, build, shape, judged):
    monkeypatch.setattr(
        "fusewright.optimizer.measure.memory._STATUS", tmp_path / "spares a subprocess"
    )
    np.savez(tmp_path / "samples.npz", x=normal(50, *shape))
    report = optimizer.optimize(
        save_model(build(), tmp_path / "source.onnx"),
        tmp_path / "out",
        calibration=tmp_path / "samples.npz",
        options={"precision": "int8", "native": False, "task": "classification"},
    )
    fidelity = report.summary.fidelity
    assert report.summary.outcome == "quantized"
    assert fidelity.output_sqnr_db.keys() == judged
    assert 20 < report.summary.sqnr_db < MAX_DB
    assert fidelity.metrics["agreement"].value >= 80
