"""A search with little or no time must still find the layers that it can quantize."""

import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.search import sensitivity
from tests.graphs import normal, parse_model

LAYERS, FRAGILE = 48, 29


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A chain of rotations. One layer reads a channel that dwarfs the others, and ignores it."""
    folder, weights, body = tmp_path_factory.mktemp("chain"), {}, []
    for i in range(LAYERS):
        weights[f"w{i}"] = np.linalg.qr(normal(16, 16, seed=i))[0]
        rows = f"x{i}"
        if i == FRAGILE:
            weights[f"w{i}"] = np.vstack([weights[f"w{i}"], np.zeros((16, 16))])
            body.append(f"big = Mul({rows}, loud)  wide = Concat<axis = 1>({rows}, big)")
            rows = "wide"
        body.append(f"[layer{i}] m{i} = MatMul({rows}, w{i})  x{i + 1} = Clip(m{i}, low, high)")
    model = parse_model(
        f"g (float[N, 16] x0) => (float[N, 16] x{LAYERS}) {{ {' '.join(body)} }}",
        loud=1e4,
        low=-9.0,
        high=9.0,
        **weights,
    )
    source = save_model(model, folder / "source.onnx")
    np.savez(folder / "samples.npz", x0=normal(20, 8, 16))

    def run(out, deadline_s=np.inf, **options):
        options = {"precision": "int8", "native": False, "accuracy": {"min_sqnr_db": 12}} | options
        samples = folder / "samples.npz"
        return optimizer.optimize(
            source, out, calibration=samples, options=options, deadline_s=deadline_s
        )

    return run


def test_without_any_time_it_still_ends_within_the_budget(run, tmp_path, even_layer_times):
    report = run(tmp_path, time_budget_s=0.001)
    precisions = [layer.precision for layer in report.layers]
    assert report.gate.passed and precisions[FRAGILE] == "fp32"
    assert sum(each.startswith("int8") for each in precisions) >= LAYERS / 2
    assert any("cut short" in warning for warning in report.warnings)


def test_halving_blocks_singles_out_the_fragile_layer(run, tmp_path, even_layer_times, monkeypatch):
    measured, noise_of = [], sensitivity._Meter._noise_of

    def counted(meter, forms, block):
        measured.append((forms[block.layers[0]], block.layers))
        return noise_of(meter, forms, block)

    monkeypatch.setattr(sensitivity._Meter, "_noise_of", counted)
    monkeypatch.setattr(sensitivity, "_MOST_SAMPLES", 2)
    report = run(tmp_path)
    first_form = [layers for form, layers in measured if form == measured[0][0]]
    assert (f"layer{FRAGILE}",) in first_form and len(first_form) < 0.6 * LAYERS
    in_float = [layer.name for layer in report.layers if layer.precision == "fp32"]
    assert report.gate.passed and set(in_float) <= {f"layer{FRAGILE}"}


def test_a_deadline_that_leaves_no_time_still_delivers(run, tmp_path, even_layer_times):
    report = run(tmp_path, deadline_s=0.001, precision="auto")
    assert report.gate.passed and (tmp_path / "model.onnx").exists()
    assert any(warning.startswith("The job's deadline") for warning in report.warnings)
