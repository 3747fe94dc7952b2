import numpy as np
import pytest

from fusewright.optimizer.report import MAX_DB
from fusewright.optimizer.runtimes.tap import Tap
from tests.graphs import normal, parse_model
from tests.optimizer.measure.evaluating import fidelity_of

IN_A_BRANCH = """y = If(yes) <
    then_branch = t () => (float[N, 4] a) { a = RandomNormalLike(x) },
    else_branch = e () => (float[N, 4] b) { b = Identity(x) }
>"""


@pytest.mark.parametrize(
    ("body", "opset", "mean", "deviation"),
    [
        ("y = RandomNormalLike<mean = 2.0, scale = 3.0>(x)", 17, 2, 3),
        ("y = RandomNormalLike<seed = 7.0>(x)", 9, 0, 1),
        ("y = RandomNormal<shape = [20000, 4]>()", 17, 0, 1),
        ("y = RandomUniformLike<low = -1.0, high = 5.0>(x)", 17, 2, 3**0.5),
        ("y = RandomUniform<shape = [20000, 4]>()", 17, 0.5, 12**-0.5),
        ("y = Bernoulli(x)", 17, 0.25, 3**0.5 / 4),
        ("y = Dropout(x, half, yes)", 17, 0.25, 0.25),
        ("l = Add(x, odds)  c = Multinomial<sample_size = 4>(l)  y = Cast<to = 1>(c)", 17, 2, 1),
        (IN_A_BRANCH, 17, 0, 1),
    ],
)
def test_every_random_op_repeats_by_sample_and_keeps_its_distribution(
    tmp_path, body, opset, mean, deviation
):
    graph = f"g (float[N, 4] x) => (float[N, 4] y) {{ {body} }}"
    model = parse_model(graph, opset=opset, half=0.5, yes=True, odds=np.log([1, 2, 3, 4]))
    tap, feed = Tap(model, ["y"], tmp_path), {"x": np.full((20000, 4), 0.25, np.float32)}
    first, other, again = (tap(feed, draw)["y"] for draw in (0, 1, 0))
    assert first.shape == (20000, 4)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.04)


def sampler(gain=1.0, seed=""):
    graph = f"""g (float[1, T] x) => (float[1, T] y) {{
        noise = RandomNormalLike{seed}(x)  latent = Add(x, noise)  y = Mul(latent, gain)
    }}"""
    return parse_model(graph, gain=gain)


@pytest.mark.parametrize("seed", ["", "<seed = 1.0>"])
def test_noise_is_not_counted_as_error(tmp_path, seed):
    feeds = [normal(1, length) for length in range(200, 210)]
    same, louder = (
        fidelity_of(sampler(gain, seed), sampler(seed=seed), feeds, tmp_path).metrics["sqnr_db"]
        for gain in (1.0, 1.1)
    )
    assert same.value == MAX_DB
    assert louder.value == pytest.approx(20, abs=0.1)


def test_calibration_sees_each_op_draw_its_own_numbers_repeatably(tmp_path):
    graph = """g (float[1000] x) => (float[1000] y) {
        a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b)
    }"""
    first, second = (
        Tap(parse_model(graph), ["y"], tmp_path, independent_noise=True)({"x": normal(1000)})["y"]
        for _ in range(2)
    )
    assert np.array_equal(first, second)
    assert first.var() == pytest.approx(2, rel=0.15)
