from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx_ir as ir

from fusewright.optimizer.graph.drafts import shelved
from fusewright.optimizer.graph.mapped import array_of
from tests.graphs import parse_model


def test_threads_can_unpack_one_tensor_at_once(tmp_path):
    packed = np.ones(1 << 18, ir.DataType.INT4.numpy())
    model = parse_model("g (float[2] x) => (float[2] y) { y = Relu(x) }", packed=packed)
    tensor = shelved(model, tmp_path).graph.initializers["packed"].const_value
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: array_of(tensor).shape, range(500))) == {packed.shape}
