"""Float layers whose factors are rounded to int16."""

import numpy as np
import pytest

from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.native.native_op import Algorithms
from tests.graphs import normal, op_types, parse_model, run_model
from tests.optimizer.native.models import run_kernels

IN_INT16 = Algorithms(int16=["layer"])
LAYERS = {
    "dilated": ("Conv<pads=[6,6], dilations=[3]>(x, w)", (2, 8, 700), (24, 8, 5)),
    "image": ("Conv<pads=[1,1,1,1], strides=[2,1]>(x, w)", (2, 5, 40, 23), (17, 5, 3, 3)),
    "grouped": ("Conv<group=2>(x, w)", (1, 6, 9, 9), (8, 3, 2, 2)),
    "transposed": ("ConvTranspose<strides=[4], pads=[2,2]>(x, w)", (1, 8, 50), (8, 6, 8)),
    "matmul": ("MatMul(x, w)", (2, 7, 70), (70, 33)),
    "gemm": ("Gemm<transB=1, alpha=0.5>(x, w)", (5, 20), (9, 20)),
}


def model_of(kind):
    layer, shape, weights = LAYERS[kind]
    free = ",".join("?" * len(shape))
    model = parse_model(
        f"g (float[N,{','.join(map(str, shape[1:]))}] x) => (float[{free}] y)"
        f"{{ sums = {layer}  y = LeakyRelu<alpha=0.25>(sums) }}",
        w=normal(*weights, seed=1),
    )
    model.graph[0].name = "layer"
    return model, normal(*shape)


def sqnr(got, wanted):
    return 10 * np.log10(np.square(wanted).sum() / np.square(got - wanted).sum())


def outputs(model, x, folder):
    rounded = run_kernels(lower(model, algorithms=IN_INT16).model, {"x": x}, folder)["y"]
    return rounded, run_model(model, {"x": x}, folder)["y"]


@pytest.mark.parametrize("kind", LAYERS)
def test_a_layer_rounds_finely_and_is_verified(kind, tmp_path):
    model, x = model_of(kind)
    built = build_native(model, [{"x": x}], tmp_path, threads=2, algorithms=IN_INT16)

    [check] = (each for each in built.verification.layers if each.name == "layer")
    assert check.passed
    assert check.kernel.endswith(", int16")
    assert 70 < sqnr(*outputs(model, x, tmp_path)) < 110


def test_a_quiet_stretch_of_a_sound_is_as_fine_as_a_loud_one(tmp_path):
    model, x = model_of("dilated")
    x[..., 100:] *= 1e-6
    assert sqnr(*(y[..., 400:] for y in outputs(model, x, tmp_path))) > 70


def test_one_tokens_outliers_do_not_spoil_the_others(tmp_path):
    model, x = model_of("matmul")
    x[:, 0] *= 1e6
    assert sqnr(*(y[:, 1:] for y in outputs(model, x, tmp_path))) > 70


@pytest.mark.parametrize("kind", LAYERS)
def test_an_answer_does_not_depend_on_its_batch(kind, tmp_path):
    model, x = model_of(kind)
    alone, _ = outputs(model, x[:1], tmp_path)
    together, _ = outputs(model, np.concatenate([x[:1], 1000 * x]), tmp_path)
    np.testing.assert_array_equal(together[:1], alone)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_is_not_finite_shows_in_the_output(value, tmp_path):
    model, x = model_of("dilated")
    x[0, 0, 0] = value
    rounded, exact = outputs(model, x, tmp_path)
    assert not np.isfinite(rounded[~np.isfinite(exact)]).any()
    assert np.isfinite(rounded[1]).all()


def test_a_float_matmul_stays_with_the_runtime_unless_it_may_round():
    lowering = lower(model_of("matmul")[0])
    assert (op_types(lowering.model), lowering.declined) == (["MatMul", "LeakyRelu"], ())
