import sys

import numpy as np
import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.measure import memory
from tests.graphs import parse_model

SUM_OF_COPIES = "g (float[1] x) => (float[1] y) { many = Expand(x, size)  y = ReduceSum(many) }"
FEED = {"x": np.ones(1, np.float32)}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_each_model_gets_its_own_peak_and_a_broken_one_none(tmp_path):
    large, small = (
        save_model(parse_model(SUM_OF_COPIES, size=[size]), tmp_path / f"{size}.onnx")
        for size in (10_000_000, 1)
    )
    models = [(large, None), (small, None), (tmp_path / "missing.onnx", None)]
    large_mb, small_mb, missing = memory.peak_memory_mb(models, FEED, threads=1)
    assert 35 < large_mb - small_mb < 120
    assert missing is None


def test_without_proc_there_are_no_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_STATUS", tmp_path / "missing")
    assert memory.peak_memory_mb([(tmp_path, None)] * 2, FEED, threads=1) == [None, None]
