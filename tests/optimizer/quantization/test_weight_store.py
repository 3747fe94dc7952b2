import weakref

import numpy as np

from fusewright.optimizer.quantization.weight_store import WeightStore
from fusewright.optimizer.quantization.weights import LayerWeights


def test_large_levels_are_shared_while_in_use_and_then_leave_memory(tmp_path):
    levels = np.random.default_rng(0).integers(-64, 64, (1, 400, 400), np.int8)
    store = WeightStore(tmp_path)
    store.ensure("layer", lambda: LayerWeights(levels.copy(), np.ones(400), np.zeros(400)))
    in_a_model = store["layer"].levels[0]
    assert np.shares_memory(in_a_model, store["layer"].levels)
    owner = weakref.ref(in_a_model.base)
    del in_a_model
    assert owner() is None
    np.testing.assert_array_equal(store["layer"].levels, levels)
