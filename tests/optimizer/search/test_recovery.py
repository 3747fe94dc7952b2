"""The notes may credit only steps that the delivered plan holds."""

from unittest.mock import Mock

import numpy as np

from fusewright import optimizer
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.process.clock import Phase
from fusewright.optimizer.quantization.plan import FLOAT, STATIC, Plan, Recovery
from fusewright.optimizer.search.formats import int8
from fusewright.optimizer.search.mixed_precision import search
from fusewright.optimizer.search.recovery import Recoverer
from tests.graphs import normal, parse_model


def test_ranges_that_a_later_equalization_replaces_are_tried_again():
    def noise_of(plan):
        """Equalization gains only once the first layer is in float."""
        is_equalized = plan.recovery.equalization and plan.layers["first"] == FLOAT
        return (0.5 if "minmax" in plan.tensors else 1) / (4 if is_equalized else 1)

    builder = Mock(noise_of=noise_of, calibration_s=0)
    builder.job.format, builder.job.options.calibration_method = "int8", "auto"
    builder.quantizer.layers = {}
    builder.quantizer.ranges = lambda method, equalization: {method: None}
    plan = Plan(recovery=Recovery(), layers={"first": STATIC, "second": STATIC}, tensors={})
    recoverer = Recoverer(builder)
    plan = recoverer.recover(plan, Phase.RECOVERY)
    plan = recoverer.recover(plan.with_layers({"first": FLOAT}), Phase.SEARCH)
    assert plan.recovery.equalization
    assert "minmax" in plan.tensors
    gains = next(recoverer.findings()).gains_db
    assert [*gains][-2:] == ["cross-layer equalization", "ranges that clip nothing"]


def test_every_finalist_has_the_steps_that_a_second_try_kept(
    tmp_path, monkeypatch, even_layer_times
):
    def corrected(plan, *_):
        return plan.model_copy(update={"recovery": Recovery(bias_correction=True)})

    found = []
    monkeypatch.setattr(Recoverer, "recover", lambda _, plan, phase: plan)
    monkeypatch.setattr("fusewright.optimizer.search.mixed_precision._recovered_further", corrected)
    monkeypatch.setattr(int8, "search", lambda builder: found.append(search(builder)) or found[0])
    model = parse_model(
        "g (float[4, 16] x) => (float[4, 16] y) { y = MatMul(x, w) }", w=normal(16, 16)
    )
    np.savez(tmp_path / "samples.npz", x=normal(30, 4, 16))
    optimizer.optimize(
        save_model(model, tmp_path / "source.onnx"),
        tmp_path / "out",
        calibration=tmp_path / "samples.npz",
        options={"precision": "int8", "native": False},
    )
    assert [each.plan.recovery.bias_correction for each in found[0].portable] == [True, True]
