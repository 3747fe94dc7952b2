import numpy as np
import onnx_ir as ir
import pytest

from benchmarks.zoo.judge import MAX_SQNR_DB, ORIGINAL, fidelity, judge, sqnr_db, take_turns
from benchmarks.zoo.runners import Candidate
from tests.graphs import normal, parse_model


def test_sqnr_takes_what_varies_between_samples_as_the_signal():
    expected = np.array([[101.0, 7.0], [99.0, 9.0]])
    assert sqnr_db(expected + 0.1, expected) == pytest.approx(20)
    assert sqnr_db(np.array([[100.0, 8.0]] * 2), expected) == pytest.approx(0)
    assert sqnr_db(expected, expected) == MAX_SQNR_DB
    assert sqnr_db(expected, np.ones((2, 2))) == -MAX_SQNR_DB


def test_the_worst_output_counts():
    output = np.array([[1.0], [-1.0]])
    figures = fidelity([output + 0.01, output + 0.1], [output, output], None)
    assert figures == {"sqnr_db": pytest.approx(20)}


def test_agreement_is_with_the_original_and_top1_with_the_labels():
    classes = np.eye(3)
    figures = fidelity([classes[[0, 1, 2, 2]]], [classes[[0, 1, 2, 0]]], np.array([0, 0, 0, 0]))
    assert (figures["agreement"], figures["top1"]) == (75, 25)


@pytest.mark.parametrize(
    ("actual", "complaint"), [(np.ones((2, 1)), "shapes"), (np.full((2, 2), np.nan), "NaN")]
)
def test_outputs_that_cannot_be_scored_are_refused(actual, complaint):
    with pytest.raises(ValueError, match=complaint):
        fidelity([actual], [np.eye(2)], None)


def test_a_turn_leaves_out_its_warm_up():
    calls = [(None, 0)]

    def runner(name, cost):
        return lambda _: calls.append((name, cost if calls[-1][0] == name else 1000))

    runners = {"slow": runner("slow", 6), "fast": runner("fast", 2)}
    seconds = take_turns(runners, {}, 3, clock=lambda: sum(cost for _, cost in calls))
    assert {name: list(s) for name, s in seconds.items()} == {"slow": [6] * 3, "fast": [2] * 3}


def test_a_broken_candidate_is_a_result_beside_the_others(tmp_path):
    for name, factor in {"model": 1.0, "near": 1.1}.items():
        model = parse_model("g (float[N,4] x) => (float[N,4] y) { y = Mul(x, k) }", k=factor)
        ir.save(model, tmp_path / f"{name}.onnx")
    (tmp_path / "broken.onnx").write_text("no model")
    half = normal(4, 4)
    np.savez(tmp_path / "evaluation.npz", x=np.concatenate([half, -half, half]), labels=[0] * 12)
    candidates = {name: Candidate(tmp_path / f"{name}.onnx") for name in ("broken", "near")}

    result = judge(tmp_path / "model.onnx", candidates, tmp_path / "evaluation.npz", 8, 1)

    assert result.samples == 8
    assert list(result.failures) == ["broken"]
    assert list(result.scores) == [ORIGINAL, "near"]
    assert result.scores["near"].sqnr_db == pytest.approx(20, abs=0.01)
    assert result.scores["near"].agreement == 100
