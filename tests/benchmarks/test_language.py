import numpy as np
import pytest

from benchmarks.language.measures import fidelity


def test_kl_is_from_the_float_model_and_in_nats_a_token():
    want, got = np.log([[0.75, 0.25], [0.9, 0.1]]), np.log([[0.25, 0.75], [0.9, 0.1]])
    found = fidelity(want, got)
    assert (found.kl, found.agreement) == (pytest.approx(np.log(3) / 4), 50)
