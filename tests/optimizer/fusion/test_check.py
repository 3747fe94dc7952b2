import numpy as np
import pytest

from fusewright.optimizer.errors import InvalidSamplesError
from fusewright.optimizer.fusion.check import LosslessCheck
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.shapes import Shapes
from tests.graphs import normal, parse_model


@pytest.fixture
def fault(tmp_path):
    def judge(original, candidate, x):
        Shapes(candidate).annotate()
        path = save_model(original, tmp_path / "original.onnx")
        check = LosslessCheck(original, path, [{"x": x}, {"x": x}], tmp_path)
        return check.judge(candidate, save_model(candidate, tmp_path / "candidate.onnx")).fault

    return judge


@pytest.mark.parametrize(
    ("kind", "dtype", "harmless", "harmful"),
    [("float", np.float32, 5e-6, 3e-5), ("float16", np.float16, 1e-3, 2e-2)],
)
def test_the_tolerance_follows_the_type(fault, kind, dtype, harmless, harmful):
    def scaled(error):
        return parse_model(
            f"g ({kind}[8] x) => ({kind}[8] y) {{ y = Mul(x, k) }}", k=dtype(1 + error)
        )

    x = normal(8).astype(dtype)
    assert fault(scaled(0), scaled(harmless), x) is None
    assert "output 'y' moved by" in fault(scaled(0), scaled(harmful), x)


def test_a_model_that_amplifies_rounding_is_allowed_its_own_noise(fault):
    def wave(error):
        text = "g (float[64] x) => (float[64] y) { t = Mul(x, k) y = Sin(t) }"
        return parse_model(text, k=np.float32(300 * (1 + error)))

    assert fault(wave(0), wave(1e-7), normal(64)) is None
    assert fault(wave(0), wave(1e-5), normal(64))


def test_unseeded_noise_is_compared_under_one_seed(fault):
    def noisy(scale):
        return parse_model(
            f"""g (float[8] x) => (float[8] y) {{
                r = RandomNormalLike<scale={scale}>(x) y = Add(x, r) }}"""
        )

    candidate = noisy(1.0)
    assert fault(noisy(1.0), candidate, normal(8)) is None
    assert "seed" not in candidate.graph[0].attributes
    assert fault(noisy(1.0), noisy(1.1), normal(8))


def test_a_near_tie_may_flip_but_nothing_else(fault):
    def classifier(lead, first_class=0):
        return parse_model(
            """g (float[2] x) => (int64[1] y) {
                s = Mul(x, k) [pick] best = ArgMax(s) y = Add(best, first) }""",
            k=[1, 1 + lead],
            first=np.int64(first_class),
        )

    x = np.float32([1, 1])
    assert fault(classifier(-2e-7), classifier(2e-7), x) is None
    assert "differs in 1 of 1" in fault(classifier(-2e-7), classifier(0.1), x)
    assert "differs in 1 of 1" in fault(classifier(-2e-7), classifier(2e-7, first_class=5), x)


def test_samples_that_the_original_cannot_run_are_bad_input(fault):
    model = parse_model("g (float[N] x) => (float[3] y) { y = Add(x, k) }", k=normal(3))
    with pytest.raises(InvalidSamplesError, match="cannot run on its samples"):
        fault(model, model, normal(2))


def test_a_refusal_names_no_scratch_file(fault, tmp_path):
    good, bad = (
        parse_model(f"g (float[8] x) => (float[8] y) {{ y = {op}(x) }}") for op in ("Relu", "Rulu")
    )
    reason = fault(good, bad, normal(8))
    assert "Rulu" in reason and str(tmp_path) not in reason
