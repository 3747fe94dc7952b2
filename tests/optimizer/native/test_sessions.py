"""The same input gives the same bits: in each run, in each session, and beside other sessions."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.runtimes.session import Session
from tests.older_runtimes import cases
from tests.optimizer.native.models import small_resnet


@pytest.mark.parametrize("threads", [1, 3])
def test_sessions_that_open_run_and_close_at_once_answer_as_one_does_alone(threads, tmp_path):
    network, images = small_resnet()
    models = [
        (lower(network).model, images),
        cases.language_nodes(21),
        cases.recurrent_node("LSTM", 17),
        cases.byte_winograd(17),
        cases.padded_batch(),
    ]
    paths = [save_model(model, tmp_path / f"{n}.onnx") for n, (model, _) in enumerate(models)]

    def answers(index):
        session = Session(paths[index], threads=threads, ops_library=library_path())
        return [session.run(models[index][1]) for _ in range(5)]

    alone = [answers(index)[0] for index in range(len(models))]
    turns = [*range(len(models))] * 4
    with ThreadPoolExecutor(6) as pool:
        for index, runs in zip(turns, pool.map(answers, turns), strict=True):
            np.testing.assert_equal(runs, [alone[index]] * len(runs))
