import numpy as np
import pytest

from tests.graphs import normal, parse_model
from tests.optimizer.measure.evaluating import fidelity_of

HEAD = """
    corner = MatMul(x, to_corner)  far = Add(corner, side)  boxes = Concat<axis = 2>(corner, far)
    logits = MatMul(x, to_score)  scores = Sigmoid(logits)
    flat_boxes = Squeeze(boxes, zero)  flat_scores = Squeeze(scores, zero)
"""
NMS = """
    by_class = Transpose<perm = [0, 2, 1]>(scores)
    kept = NonMaxSuppression(boxes, by_class, twenty, half, half)
    index = Gather<axis = 1>(kept, two)  label = Gather<axis = 1>(kept, one)
"""
TOP_K = """
    column = Squeeze(flat_scores, ones)  best, index = TopK(column, twenty)
    label = Sub(index, index)
"""
THRESHOLD = """
    column = Squeeze(flat_scores, ones)  over = Greater(column, half)  where = NonZero(over)
    index = Squeeze(where, zero)  label = Sub(index, index)
"""
IN_A_BRANCH = f"""
    index, label = If(yes) <
        then_branch = t () => (int64[K] i, int64[K] l) {{
            {NMS.replace("index", "i").replace("label", "l")}
        }},
        else_branch = e () => (int64[K] m, int64[K] n) {{ m = Identity(zero)  n = Identity(zero) }}
    >
"""
PICK = "box = Gather(flat_boxes, index)  score = Gather(flat_scores, index)"
DETECTIONS = "float[K, 4] box, float[K, 1] score, int64[K] label"
FEEDS = normal(30, 1, 40, 16)


def detector(selection, error=0.0, outputs=DETECTIONS, tail="", tail_error=0.0):
    return parse_model(
        f"g (float[1, 40, 16] x) => ({outputs}) {{ {HEAD} {selection} {PICK} {tail} }}",
        to_corner=normal(16, 2, scale=20) + normal(16, 2, seed=1, scale=20 * error),
        to_score=normal(16, 1, scale=0.3) + normal(16, 1, seed=1, scale=0.3 * error),
        refine=normal(4, 8) + normal(4, 8, seed=1, scale=tail_error),
        side=60.0,
        half=[0.5],
        zero=[0],
        ones=[1],
        twenty=[20],
        one=1,
        two=2,
        yes=True,
    )


@pytest.mark.parametrize(
    "selection", [NMS, TOP_K, THRESHOLD, IN_A_BRANCH], ids=["NMS", "TopK", "threshold", "If"]
)
def test_swapped_and_missing_boxes_are_no_noise(tmp_path, selection):
    fidelity = fidelity_of(detector(selection, 0.02), detector(selection), FEEDS, tmp_path)
    ratio = np.linalg.norm(normal(16, 1)) / np.linalg.norm(normal(16, 1, seed=1, scale=0.02))
    assert fidelity.metrics["sqnr_db"].value == pytest.approx(20 * np.log10(ratio), abs=1)
    assert not {"box", "score"} & fidelity.output_sqnr_db.keys()
    assert 0.93 < fidelity.metrics["box_f1"].value < 1
    assert "agreement" not in fidelity.metrics


def test_a_bad_detector_still_fails(tmp_path):
    metrics = fidelity_of(detector(NMS, 0.5), detector(NMS), FEEDS, tmp_path).metrics
    assert metrics["sqnr_db"].value < 10
    assert metrics["box_f1"].value < 0.6


@pytest.mark.parametrize(("tail_error", "least", "most"), [(0, 25, 40), (0.3, 5, 15)])
def test_a_second_stage_is_judged_on_the_rows_that_match(tmp_path, tail_error, least, most):
    stage = {"outputs": "float[K, 8] refined", "tail": "refined = MatMul(box, refine)"}
    candidate = detector(TOP_K, 0.02, tail_error=tail_error, **stage)
    fidelity = fidelity_of(candidate, detector(TOP_K, **stage), FEEDS, tmp_path)
    assert least < fidelity.output_sqnr_db["refined"] < most
    assert fidelity.metrics["agreement"].value < 100


def ranker(bias):
    graph = """g (float[1, 4] x) => (float[1, 3] values, int64[1, 3] best) {
        product = MatMul(x, w)  scores = Add(product, bias)  values, best = TopK(scores, three)
    }"""
    return parse_model(graph, w=np.eye(4), bias=np.float64(bias), three=[3])


@pytest.mark.parametrize(
    ("bias", "task", "agreement"),
    [
        ([0, 0, 1.5, 0], "generic", 100),
        ([0, 0, 0, 1.5], "generic", 200 / 3),
        ([0, 0, 1.5, 0], "classification", 100),
        ([0, 1.5, 0, 0], "classification", 0),
    ],
    ids=["same three", "one of three differs", "same best", "another best"],
)
def test_top_k_agrees_as_a_set_and_a_classifier_by_its_best(tmp_path, bias, task, agreement):
    feeds = np.float32([4, 3, 2, 1]) + normal(8, 1, 4, scale=0.05)
    fidelity = fidelity_of(ranker(bias), ranker([0] * 4), feeds, tmp_path, task)
    assert fidelity.metrics["agreement"].value == pytest.approx(agreement)


def test_an_output_that_experts_are_mixed_into_is_judged_as_it_is(tmp_path):
    def mixture(factor):
        graph = """g (float[1, 6, 8] x) => (float[1, 6, 8] y) {
            gates = MatMul(x, w)  best, chosen = TopK(gates, two)
            weight = ReduceMean<axes = [-1]>(best)  mixed = Mul(x, weight)  y = Mul(mixed, factor)
        }"""
        return parse_model(graph, w=normal(8, 4), two=[2], factor=factor)

    fidelity = fidelity_of(mixture(1.1), mixture(1.0), normal(40, 1, 6, 8), tmp_path)
    assert fidelity.output_sqnr_db["y"] == pytest.approx(20, abs=0.5)


@pytest.mark.parametrize("best", [5, 20])
def test_the_best_class_probabilities_are_not_read_as_a_box(tmp_path, best):
    def classifier(error):
        graph = f"""g (float[1, 16] x) => (float[1, {best}] p, int64[1, {best}] classes) {{
            logits = MatMul(x, w)  all = Softmax(logits)  p, classes = TopK(all, best)
        }}"""
        weights = normal(16, 99, scale=0.2) + normal(16, 99, seed=1, scale=error)
        return parse_model(graph, w=weights, best=[best])

    metrics = fidelity_of(classifier(0.2), classifier(0), normal(20, 1, 16), tmp_path).metrics
    assert metrics.keys() == {"sqnr_db", "agreement"}
    assert metrics["agreement"].value < 80
