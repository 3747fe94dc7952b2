import numpy as np
import pytest

import optimizer
from optimizer.errors import InvalidSamplesError
from optimizer.graph.files import save_model
from optimizer.intake.model import load_model
from optimizer.intake.types import Sample
from optimizer.measure.examiner import Examiner, tensors_before_selection
from optimizer.report import MAX_DB
from tests.graphs import normal, parse_model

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


def examiner_of(model, feeds, folder):
    source = load_model(save_model(model, folder / "source.onnx"), folder, None)
    samples = [Sample(f"row {n}", lambda x=x: {"x": x}) for n, x in enumerate(feeds)]
    return Examiner(source, model, samples, "generic", (), None, folder / "examiner")


@pytest.mark.parametrize(
    ("body", "inner"),
    [
        ("a = Exp(x)  v, y = TopK(a, two)", ["a"]),
        ("a = Exp(x)  y = ArgMax(a)", ["a"]),
        ("a = Exp(x)  v, i = TopK(a, two)  b = Neg(v)  y = ArgMax(b)", ["a"]),
        ("v, y = TopK(x, two)", []),
        ("y = Cast<to = 7>(x)", []),
    ],
)
def test_only_computed_tensors_before_the_first_selection_are_judged(body, inner):
    model = parse_model(f"g (float[4] x) => (int64[K] y) {{ {body} }}", two=[2])
    assert tensors_before_selection(model) == inner


def test_an_error_that_the_selection_hides_is_seen_before_it(tmp_path):
    examiner = examiner_of(top_k(), normal(10, 1, 16), tmp_path)
    doubled = top_k(2 * W)
    fidelity = examiner.examine(save_model(doubled, tmp_path / "doubled.onnx"), doubled).fidelity
    assert fidelity.metrics["agreement"].value == 100
    assert fidelity.output_sqnr_db["scores"] <= 0


def test_a_sample_that_does_not_run_is_named(tmp_path):
    with pytest.raises(InvalidSamplesError, match="does not run on row 1"):
        examiner_of(top_k(), [normal(1, 16), normal(1, 3)], tmp_path)


@pytest.mark.parametrize(
    ("build", "shape", "judged"),
    [
        (top_k, (16,), {"scores"}),
        (nms, (12, 16), {"boxes", "scores"}),
        (lambda: parse_model(ZIP_MAP, domains={"ai.onnx.ml": 3}, w=W), (16,), {"y"}),
    ],
    ids=["TopK", "NMS", "ZipMap"],
)
def test_a_whole_job_judges_the_int8_model(tmp_path, monkeypatch, build, shape, judged):
    monkeypatch.setattr("optimizer.measure.memory._STATUS", tmp_path / "spares a subprocess")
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
