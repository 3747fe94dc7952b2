import numpy as np
import pytest
from scipy.special import expit, softmax

from tests.graphs import normal

READINGS = {
    "softmax": lambda odds: softmax(np.hstack([odds, np.zeros_like(odds)]), axis=1),
    "sigmoid": expit,
}


@pytest.fixture(params=READINGS)
def sqnr(request, assess):
    """As measured, and as it steers, for these log-odds with errors of this size."""

    def figures(odds, error):
        noisy = odds + normal(*odds.shape, seed=1, scale=error)
        want, got = (READINGS[request.param](each).astype(np.float32) for each in (odds, noisy))
        result = assess(want, got)
        return result.fidelity.metrics["sqnr_db"].value, result.steering["sqnr_db"].value

    return figures


def test_a_few_confident_samples_do_not_flatter_a_model(sqnr):
    odds = normal(400, 1, scale=8)
    truth, _ = sqnr(odds, 1)
    measured, steering = sqnr(odds[np.abs(np.abs(odds[:, 0]) - 8) < 2][:13], 1)
    assert measured > truth + 20
    assert steering == pytest.approx(truth, abs=5)


def test_many_samples_speak_for_themselves(sqnr):
    measured, steering = sqnr(normal(400, 1, scale=8), 1)
    assert measured - 0.3 < steering < measured


def test_exact_results_stay_exact_however_sure_they_are(sqnr):
    assert sqnr(normal(13, 1, scale=200), 0) == (150, 150)
