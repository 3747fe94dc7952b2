"""Whole jobs on a small decoder, which is let pass for a large one."""

import numpy as np
import onnx_ir as ir
import pytest

from fusewright import optimizer
from fusewright.optimizer import artifacts
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.query import attribute, constant_of
from fusewright.optimizer.job import Job
from fusewright.optimizer.native import ops
from fusewright.optimizer.quantization.plan import BLOCKS, FLOAT
from fusewright.optimizer.search import forms, native
from fusewright.optimizer.search.formats import int4
from fusewright.optimizer.selection import benchmark, choice
from tests.graphs import op_types
from tests.optimizer.native.decoders import WORDS, blockwise_decoder, decoder_feed, float_decoder


@pytest.fixture
def run(tmp_path, monkeypatch):
    for module in (forms, int4):
        monkeypatch.setattr(module, "FEWEST_BLOCKWISE_WEIGHTS", 0)
    # At this size, times are mostly noise.
    monkeypatch.setattr(Job, "is_faster", lambda *_: False)
    monkeypatch.setattr(choice, "_is_faster", lambda *_: True)
    monkeypatch.setattr(benchmark, "peak_memory_mb", lambda models, *_: [1.0] * len(models))
    (samples := tmp_path / "samples").mkdir()
    for seed in range(24):
        np.savez(samples / f"{seed}.npz", **decoder_feed(1 + seed % 2 * 7, 3 + seed % 4, seed))

    def job(model, name="out", plan=None, **options):
        source = save_model(model, tmp_path / "source.onnx")
        options = {"time_budget_s": 10, "accuracy": {"min_sqnr_db": 12}, **options}
        return optimizer.optimize(
            source, tmp_path / name, calibration=samples, plan=plan, options=options
        )

    return job


def test_int4_gets_a_native_model_that_stores_its_tied_table_once(run, tmp_path):
    report = run(float_decoder(), precision="int4")
    assert all(check.passed for check in report.native_verification.layers)
    model = ir.load(path := tmp_path / "out" / artifacts.NATIVE_MODEL)
    assert "CachedAttentionToFloat" in op_types(model)
    assert {bits for node in ops.native_nodes(model) for bits in attribute(node, "bits", ())} == {
        4,
        8,
    }
    tables = [
        v for v in model.graph.initializers.values() if len(v.shape) == 3 and v.shape[0] == WORDS
    ]
    assert [sorted(ops.base_op(node) for node in v.consumers()) for v in tables] == [
        ["BlockMatMul", "Gather"]
    ]

    run(float_decoder(), "again", plan=tmp_path / "out" / artifacts.PLAN)
    assert (tmp_path / "again" / artifacts.NATIVE_MODEL).read_bytes() == path.read_bytes()


class SeenEnoughError(Exception):
    pass


@pytest.fixture
def at_the_frontier(run, monkeypatch):
    """What look(plan, costs, builder) finds once the kernels are timed. The job ends there."""

    def job(model, look, **options):
        def descend(plan, costs, builder, native):
            raise SeenEnoughError(look(plan, costs, builder))

        monkeypatch.setattr(native, "descend", descend)
        with pytest.raises(SeenEnoughError) as ended:
            run(model, **options)
        return ended.value.args[0]

    return job


def test_auto_keeps_to_blocks_unless_another_form_measures_faster(at_the_frontier):
    options = at_the_frontier(float_decoder(), lambda plan, costs, builder: costs.options)
    for name in ("q.node", "k.node", "gate.node", "up.node"):  # Each shares a kernel.
        assert [(each.form, each.cost > 0) for each in options[name]] == [(BLOCKS, True)]


@pytest.mark.parametrize(("min_sqnr_db", "highest"), [(12, 31), (40, 127)])
def test_blocks_take_six_bits_where_the_budget_allows(at_the_frontier, min_sqnr_db, highest):
    def levels(plan, costs, builder):
        model = builder.lowering(plan.with_layers(dict.fromkeys(costs.options, BLOCKS))).model
        products = (n for n in ops.native_nodes(model) if ops.base_op(n) in ops.BLOCKWISE)
        return max(constant_of(node.inputs[3]).max() for node in products) - 128

    assert (
        at_the_frontier(float_decoder(), levels, accuracy={"min_sqnr_db": min_sqnr_db}) == highest
    )


def test_an_upload_runs_on_the_kernels_with_its_own_widths(at_the_frontier):
    def widths(plan, costs, builder):
        model = builder.lowering(plan.with_layers(dict.fromkeys(plan.layers, FLOAT))).model
        return [list(bits) for node in model.graph if (bits := attribute(node, "bits"))]

    assert at_the_frontier(blockwise_decoder(), widths) == [[8, 4, 8], [8], [8, 4], [8], [8]]
