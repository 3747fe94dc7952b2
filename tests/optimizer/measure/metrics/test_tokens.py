from math import log

import numpy as np
import pytest

from fusewright.optimizer.workload.readouts import predictions
from fusewright.optimizer.workload.samples import Text

# The first row predicts a token of the prompt, and so does not count.
TEXT = Text(np.array([2, 2, 0, 1]), given=2)
ORIGINAL = [[1e-3, 1e-3, 0.998], [0.5, 0.25, 0.25], [0.125, 0.75, 0.125]]
CANDIDATE = [[0.998, 1e-3, 1e-3], [0.25, 0.5, 0.25], [0.25, 0.5, 0.25]]


def led(probabilities, offset=0):
    with np.errstate(divide="ignore"):
        return [predictions("logits", np.log(probabilities) + offset, TEXT)]


def test_kl_agreement_and_perplexity_are_means_over_the_judged_tokens(measured):
    figures = measured(led(ORIGINAL), led(CANDIDATE, offset=7), "text-generation")
    nats = [0.5 * log(2) + 0.25 * log(0.5), 0.25 * log(0.5) + 0.75 * log(1.5)]
    assert figures["kl"] == pytest.approx(np.mean(nats), rel=1e-5)
    assert figures["agreement"] == 50
    assert figures["perplexity"] == pytest.approx((0.25 * 0.5) ** -0.5, rel=1e-5)
    assert figures["perplexity_of_original"] == pytest.approx((0.5 * 0.75) ** -0.5, rel=1e-5)


def test_a_token_that_is_ruled_out_costs_nothing_unless_only_the_candidate_does_so(measured):
    certain, open_ = led([[0.5, 0.5, 0]] * 3), led([[0.25, 0.25, 0.5]] * 3)
    assert measured(certain, open_, "text-generation")["kl"] == pytest.approx(log(2), rel=1e-5)
    assert measured(open_, certain, "text-generation")["kl"] > 10


def test_a_prediction_that_is_no_number_ruins_the_figure(measured):
    assert measured(led(ORIGINAL), led([[np.nan] * 3] * 3), "text-generation")["kl"] == 100


def test_a_limit_on_kl_reads_plain_outputs_as_logits(measured):
    figures = measured(np.log([[0.5, 0.5]]), np.log([[0.25, 0.75]]), limited=["kl"])
    assert figures["kl"] == pytest.approx(0.5 * log(2) + 0.5 * log(2 / 3), rel=1e-5)
