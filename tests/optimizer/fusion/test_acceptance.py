import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer.fusion import catalogue
from fusewright.optimizer.fusion.rule import Rule
from fusewright.optimizer.reporting.notes import on_the_fusion
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal, parse_model
from tests.optimizer.fusion.harness import (
    BATCHNORM,
    always_faster,
    assert_same_answers,
    fuse_model,
    never_faster,
    statistics,
)


def changes_outputs(rewriter, node):
    rewriter.replace(node.outputs[0], node.inputs[0])
    return True


def will_not_load(rewriter, node):
    node.attributes.add(ir.AttrInt64("unheard_of", 1))
    return True


def raises(rewriter, node):
    raise KeyError("surprise")


FAULTS = [
    (changes_outputs, "output 'y' moved by"),
    (will_not_load, "the runtime refused"),
    (raises, "KeyError"),
]


@pytest.fixture
def block():
    return parse_model(
        f"""g (float[N,4] x) => (float[N,4] y) {{
            i = Identity(x) t = Tanh(i) p = Gemm(t, w) n = BatchNormalization(p, {BATCHNORM})
            r = Relu(n) y = Neg(r) }}""",
        w=normal(4, 4),
        **statistics(4),
    )


@pytest.mark.parametrize(("rewrite", "reason"), FAULTS)
def test_each_faulty_rule_is_found_and_the_others_stay(
    block, tmp_path, monkeypatch, rewrite, reason
):
    early, late = Rule("early", "", ("Tanh",), rewrite), Rule("late", "", ("Relu",), rewrite)
    cleanup, folds = (early, *catalogue.CLEANUP), (*catalogue.FOLDS, late)
    monkeypatch.setattr(catalogue, "CLEANUP", cleanup)
    monkeypatch.setattr(catalogue, "FOLDS", folds)
    monkeypatch.setattr(catalogue, "SHARED", (*catalogue.PASSES, *cleanup, *folds))
    outcome = fuse_model(block, tmp_path)
    assert list(outcome.left_out) == ["early", "late"]
    assert reason in outcome.left_out["late"]
    notes = on_the_fusion(outcome.source, outcome.fused)
    assert next(notes).startswith("The rule early was left out: ")
    assert outcome.ops == "Tanh Gemm Relu Neg"
    assert_same_answers(outcome, tmp_path)


@pytest.mark.parametrize(("rewrite", "reason"), FAULTS)
def test_a_faulty_final_rule_leaves_no_trace(block, tmp_path, monkeypatch, rewrite, reason):
    faulty = (Rule("faulty", "", ("Relu",), rewrite), catalogue.Keep.ALWAYS)
    monkeypatch.setattr(catalogue, "FINAL", (faulty, *catalogue.FINAL))
    outcome = fuse_model(block, tmp_path)
    assert reason in outcome.left_out["faulty"]
    assert outcome.ops == "Tanh Gemm Relu Neg"
    assert_same_answers(outcome, tmp_path)


def test_arithmetic_that_rounds_on_purpose_is_kept(tmp_path):
    model = parse_model(
        "g (float[8] x) => (float[8] y) { t = Add(x, magic) y = Sub(t, magic) }",
        magic=np.float32(1.5 * 2**20),
    )
    outcome = fuse_model(model, tmp_path)
    assert list(outcome.left_out) == ["merge-arithmetic"]
    assert outcome.ops == "Add Sub"


def test_nothing_is_timed_unless_a_timed_rule_fires(block, tmp_path):
    assert fuse_model(block, tmp_path, is_faster=raises).fused.changed


def opens_both(candidate, incumbent):
    return bool(Session(candidate) and Session(incumbent))


@pytest.mark.parametrize(
    ("rewrite", "is_faster", "checked"),
    [
        (changes_outputs, always_faster, True),
        (changes_outputs, never_faster, False),
        (will_not_load, opens_both, False),
    ],
)
def test_a_rule_that_must_win_is_checked_only_if_it_does(
    block, tmp_path, monkeypatch, rewrite, is_faster, checked
):
    faulty = (Rule("faulty", "", ("Relu",), rewrite), catalogue.Keep.IF_FASTER)
    monkeypatch.setattr(catalogue, "FINAL", (faulty,))
    outcome = fuse_model(block, tmp_path, is_faster=is_faster)
    assert outcome.ops == "Tanh Gemm Relu Neg"
    assert ("faulty" in outcome.left_out) == checked
    assert outcome.declined("faulty") == ("" if checked else "it measured no faster")
