import numpy as np
import pytest
from scipy.stats import spearmanr

from fusewright.optimizer.errors import InvalidOptionsError
from tests.graphs import normal


def column(*queries):
    return [np.array(scores, np.float32)[:, None] for scores in queries]


@pytest.mark.parametrize("noise", [0.1, 1, 30])
def test_one_query_gives_spearmans_correlation(measured, noise):
    want = normal(25)
    got = want + normal(25, seed=1, scale=noise)
    figure = measured(column(want), column(got), "ranking")["rank_correlation"]
    assert figure == pytest.approx(spearmanr(want, got).statistic)


def test_only_the_order_within_a_query_counts(measured):
    figures = measured(column([1, 2, 3], [4, 6]), column([71, 72, 79], [-2, -1]), "ranking")
    assert (figures["rank_correlation"], figures["agreement"]) == (1, 100)


def test_a_swap_costs_by_how_many_of_all_passages_lie_between(measured):
    want = column([1, 4], [2, 3])
    far, near = column([4, 1], [2, 3]), column([1, 4], [3, 2])
    assert measured(want, far, "ranking")["rank_correlation"] == 1 - 2 * 3 / 4
    assert measured(want, near, "ranking")["rank_correlation"] == 1 - 2 * 1 / 4
    assert measured(want, near, "ranking")["agreement"] == 50


def test_two_logits_are_ranked_by_their_difference(measured):
    want, got = np.array([[0.0, 1], [5, 4]]), np.array([[9.0, 1], [0, 0]])
    assert measured([want], [got], "ranking")["rank_correlation"] == -1


def test_scores_that_are_no_numbers_count_as_swapped(measured):
    assert measured(column([1, 2]), column([np.nan] * 2), "ranking")["rank_correlation"] == -1


def test_a_search_sees_errors_that_swap_nothing_only_by_luck(assess):
    want = normal(6, 8)
    lucky = np.sort(want + normal(6, 8, seed=1, scale=0.3))
    found = assess(column(*np.sort(want)), column(*lucky), "ranking")
    assert found.fidelity.metrics["rank_correlation"].value == 1
    assert found.steering["rank_correlation"].value < 0.99


def test_a_search_does_not_hold_the_errors_of_distant_passages_against_close_ones(assess):
    scores = np.array([-11.3, -11.28, -9, 7]) + normal(64, 4) * [0.1, 0.1, 1, 1]
    errors = normal(64, 4, seed=1) * [0.005, 0.005, 0.1, 0.2]
    found = assess(column(*scores), column(*(scores + errors)), "ranking")
    counted = found.fidelity.metrics["rank_correlation"].value
    assert found.steering["rank_correlation"].value == pytest.approx(counted, abs=0.001)


def test_a_search_sees_an_order_that_is_reversed_throughout(assess):
    want = normal(6, 8)
    assert assess(column(*want), column(*-want), "ranking").steering["rank_correlation"].value == -1


def test_single_scores_cannot_be_ranked(judge_for):
    with pytest.raises(InvalidOptionsError, match="a score for each of a query's passages"):
        judge_for(column([1], [2]), "ranking")
