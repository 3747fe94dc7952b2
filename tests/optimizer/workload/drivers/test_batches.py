import numpy as np
import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.workload.drivers.batches import Batches
from fusewright.optimizer.workload.drivers.call import Driver
from tests.graphs import normal, parse_model
from tests.optimizer.measure.evaluating import evaluator_of, fidelity_of

EXACT = "r = Identity(x)"
ROUNDED = "q, scale, zero = DynamicQuantizeLinear(x)  r = DequantizeLinear(q, scale, zero)"
BY_TOKEN = "float[batch, T, 8] y", "y = Tanh(r)"
SUMMED = "float[batch, 1, 8] y", "t = Tanh(r)  y = ReduceSum(t, one)"
AVERAGED = "float[batch, 1, 8] y", "t = Tanh(r)  y = ReduceMean<axes = [1]>(t)"
MIXING_ROWS = "float[batch, T, 8] y", "m = ReduceMax(r)  y = Div(r, m)"


def encoder(rounding, ending, batch="batch"):
    output, body = ending
    graph = f"g (float[{batch}, T, 8] x) => ({output}) {{ {rounding}  {body} }}"
    return parse_model(graph, one=[1])


def feeds(lengths):
    """Every fourth has an outlier, which coarsens the scale of those beside it."""
    rows = [normal(1, lengths[n % len(lengths)], 8, seed=n) for n in range(18)]
    for row in rows[::4]:
        row[0, 0, 0] = 60
    return rows


@pytest.mark.parametrize(
    ("ending", "lengths"),
    [(BY_TOKEN, [5, 9, 7]), (SUMMED, [5, 9, 7]), (AVERAGED, [6])],
    ids=["cut to each length", "pooled", "no padding needed"],
)
def test_a_scale_that_the_batch_shares_is_judged_in_batches(tmp_path, ending, lengths):
    rounded = encoder(ROUNDED, ending)
    evaluator = evaluator_of(encoder(EXACT, ending), feeds(lengths), tmp_path)
    path = save_model(rounded, tmp_path / "rounded.onnx")
    fidelity = evaluator.evaluate(path, rounded).fidelity
    uses = fidelity.sqnr_db_by_use
    assert uses[Driver.name] - 8 < uses[Batches.name] < uses[Driver.name] - 3
    assert fidelity.metrics["sqnr_db"].value == uses[Batches.name]
    assert evaluator.moves_in_batches(path, None, CPU)["y"] > 0.05
    assert not evaluator.moves_in_batches(tmp_path / "source.onnx", None, CPU)


def test_padding_that_the_original_would_read_is_not_added(tmp_path):
    models = encoder(ROUNDED, AVERAGED), encoder(EXACT, AVERAGED)
    uses = fidelity_of(*models, feeds([5, 9]), tmp_path).sqnr_db_by_use
    assert 15 < uses[Batches.name] < uses[Driver.name]


@pytest.mark.parametrize(("ending", "batch"), [(MIXING_ROWS, "batch"), (BY_TOKEN, "1")])
def test_a_model_without_independent_rows_is_not_batched(tmp_path, ending, batch):
    models = encoder(ROUNDED, ending, batch), encoder(EXACT, ending, batch)
    fidelity = fidelity_of(*models, feeds([6]), tmp_path)
    assert not fidelity.sqnr_db_by_use
    assert np.isfinite(fidelity.metrics["sqnr_db"].value)
