"""The expected agreement on 40 samples, against the true one in a large simulated population."""

import numpy as np
import pytest
from scipy.special import expit, softmax

from fusewright.optimizer.measure.intervals import wilson
from fusewright.optimizer.measure.metrics.margins import expected_agreement, margins
from fusewright.optimizer.report import Estimate
from tests.graphs import normal

SAMPLES = 40


def population(rows, classes, noise, blank_share=0):
    logits = normal(rows, classes)
    logits[: int(blank_share * rows), 0] += 8
    logits = np.random.default_rng(0).permutation(logits)
    return logits, logits + normal(rows, classes, seed=1, scale=noise)


@pytest.mark.parametrize(
    ("rows", "classes", "noise", "tokens", "blank_share", "steadier"),
    [
        (20_000, 2, 0.1, 1, 0, 0.6),
        (3_000, 1000, 0.04, 1, 0, 0.7),
        (20_000, 9, 0.05, 20, 0, 0.8),
        (20_000, 30, 0.15, 20, 0.8, 0.95),
    ],
    ids=["2 classes", "1000 classes", "per token", "CTC"],
)
def test_it_is_about_unbiased_and_steadier_than_counting(
    rows, classes, noise, tokens, blank_share, steadier
):
    want, got = population(rows, classes, noise, blank_share)
    table = margins(want, got).astype(float).reshape(-1, tokens, 3)
    same = (want.argmax(1) == got.argmax(1)).reshape(-1, tokens)
    truth, counts, estimates = 100 * same.mean(), [], []
    for drawn in np.random.default_rng(0).integers(len(same), size=(80, SAMPLES)):
        low, high = wilson(same[drawn].sum(), same[drawn].size)
        counts.append(100 * same[drawn].mean())
        counted = Estimate(value=counts[-1], interval=(100 * low, 100 * high), samples=SAMPLES)
        estimates.append(expected_agreement(list(table[drawn]), counted))
    values = [estimate.value for estimate in estimates]
    assert 100 - np.mean(values) == pytest.approx(100 - truth, rel=0.2)
    assert np.std(values) < steadier * np.std(counts)
    assert np.mean([e.interval[0] <= truth <= e.interval[1] for e in estimates]) >= (
        0.8 if blank_share else 0.9
    )


def expected(assess, want, got):
    return assess(want, got, "classification").steering["agreement"].value


@pytest.mark.parametrize("classes", [2, 1000])
def test_probabilities_give_what_their_logits_do(assess, classes):
    want, got = population(SAMPLES, classes, 0.05)
    from_logits = expected(assess, want, got)
    assert 80 < from_logits < 99.9
    assert expected(assess, softmax(want, 1), softmax(got, 1)) == pytest.approx(from_logits, 1e-4)


def test_one_probability_gives_what_its_logit_does(assess):
    want, got = population(SAMPLES, 1, 0.05)
    assert expected(assess, expit(want), expit(got)) == pytest.approx(
        expected(assess, want, got), abs=0.01
    )


def test_masked_classes_and_rows_of_padding_are_no_close_calls(assess):
    want, got = (scores[:, None] for scores in population(SAMPLES, 5, 0.05))
    flips = 100 - expected(assess, want, got)
    masked = [np.pad(s, [(0, 0), (0, 0), (0, 2)], constant_values=-np.inf) for s in (want, got)]
    padded = [np.pad(s, [(0, 0), (0, 1), (0, 0)]) for s in (want, got)]
    assert 100 - expected(assess, *masked) == pytest.approx(flips)
    assert 100 - expected(assess, *padded) == pytest.approx(flips / 2)


def test_it_never_contradicts_the_count(assess):
    want = normal(SAMPLES, 2)
    assert expected(assess, want, -want) < 10
    assert expected(assess, want, want / 100) > 90


def test_a_label_beside_its_scores_steers_as_smoothly_as_they_do(assess):
    want, got = population(SAMPLES, 5, 0.01)
    want[0], got[0] = [1, 0.999, 0, 0, 0], [1, 1.001, 0, 0, 0]
    labelled = ([{"y": r[None], "label": r[None].argmax(1)} for r in each] for each in (want, got))
    assessment = assess(*labelled, "classification")
    assert assessment.fidelity.metrics["agreement"].value < expected(assess, want, got)
    assert assessment.steering == assess(want, got, "classification").steering
