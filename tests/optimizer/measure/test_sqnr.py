import numpy as np
import pytest

from fusewright.optimizer.measure.sqnr import decibels
from fusewright.optimizer.report import MAX_DB
from tests.graphs import normal

LOWEST = np.finfo(np.float32).min


def db(signal, error):
    return pytest.approx(10 * np.log10(np.square(signal).sum() / np.square(error).sum()), abs=1e-3)


@pytest.mark.parametrize("shape", [(20,), (20, 10), (20, 3, 4, 5)])
def test_the_signal_is_what_varies_between_samples(measured, shape):
    want = normal(*shape) + 50 * normal(*shape[1:], seed=1)
    got = want + normal(*shape, seed=2, scale=0.1)
    assert measured(want, got)["sqnr_db"] == db(want - want.mean(axis=0), got - want)


def test_the_worst_output_counts(assess):
    x = normal(20, 1, 4)
    fidelity = assess(
        [{"big": 1000 * row, "small": row} for row in x],
        [{"big": 1000 * row + 1, "small": row + 0.1} for row in x],
    ).fidelity
    assert fidelity.output_sqnr_db["big"] == pytest.approx(
        fidelity.output_sqnr_db["small"] + 40, abs=0.01
    )
    assert fidelity.metrics["sqnr_db"].value == fidelity.output_sqnr_db["small"]


def test_the_best_constant_answer_scores_zero(measured):
    want = 100 + normal(20, 10)
    got = np.broadcast_to(want.mean(axis=0), want.shape)
    assert measured(want, got)["sqnr_db"] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("shapes", [[(1, 3, 4), (1, 5, 4), (1, 0, 4)], [(6,), (2, 3), (1, 2, 2)]])
def test_differing_shapes_are_centred_on_the_overall_mean(measured, shapes):
    want = [7 + normal(*shape) for shape in shapes]
    values = np.concatenate([array.ravel() for array in want])
    got = [array + 0.1 for array in want]
    assert measured(want, got)["sqnr_db"] == db(values - values.mean(), np.full_like(values, 0.1))


@pytest.mark.parametrize(
    "want",
    [
        [np.full((1, 4), 10.0)],
        [np.full((1, 4), 10.0)] * 3,
        [np.full((1, 4), 10.0), np.full((1, 4), 10.00001)],
        [np.full((1, 4), 10.0), np.full((1, 7), 10.0)],
        [np.float16([[10, 10]]), np.float16([[10, 10.008]])],
    ],
    ids=["one sample", "constant", "rounding noise", "constant of any shape", "float16 rounding"],
)
def test_nothing_is_centred_where_nothing_varies(measured, want):
    assert measured(want, [array + 1 for array in want])["sqnr_db"] == pytest.approx(20, abs=0.01)


def test_scalars(measured):
    want = [np.array(1.0), np.array(3.0)]
    assert measured(want, [np.array(1.1), np.array(3.1)])["sqnr_db"] == pytest.approx(20)


def test_float16_does_not_overflow(measured):
    want = np.float16([[30_000], [-30_000]])
    assert measured(want, -want)["sqnr_db"] == db(1, 2)


@pytest.mark.parametrize("value", [0, 3, np.nan, -np.inf, LOWEST])
@pytest.mark.parametrize("shape", [(3, 4), (3, 0), (1, 4)])
def test_identical_outputs_are_perfect_whatever_they_hold(assess, value, shape):
    want = np.full(shape, value, np.float32)
    fidelity = assess(want, want).fidelity
    assert fidelity.metrics["sqnr_db"].interval == (MAX_DB, MAX_DB)
    assert (fidelity.collapsed_channels, fidelity.worst_samples) == (0, [])


@pytest.mark.parametrize(
    ("mask", "dtype"),
    [(-np.inf, np.float32), (LOWEST, np.float32), (np.nan, np.float32), (-65504, np.float16)],
)
def test_masks_are_neither_signal_nor_noise(measured, mask, dtype):
    values, masked = (100 + normal(30, 6)).astype(dtype), normal(30, 6, seed=1) > 0.5
    want, got = (np.where(masked, dtype(mask), array) for array in (values, values + 0.25))
    centred = values - values.mean(axis=0, where=~masked, dtype=np.float64)
    assert measured(want, got)["sqnr_db"] == db(centred[~masked], np.full((~masked).sum(), 0.25))


@pytest.mark.parametrize(
    ("wanted", "given"), [(1, np.nan), (1, np.inf), (-np.inf, 0), (-np.inf, np.inf)]
)
def test_one_ruined_value_leaves_no_hope_in_the_interval(assess, wanted, given):
    want = normal(100, 4)
    got = want.copy()
    want[7, 0], got[7, 0] = wanted, given
    fidelity = assess(want, got).fidelity
    assert fidelity.metrics["sqnr_db"].interval == (-MAX_DB, -MAX_DB)
    assert [sample.name for sample in fidelity.worst_samples] == ["sample 7"]


@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_blamed_on_the_model_that_gave_it(assess, broken):
    healthy = normal(20, 4)
    sick = healthy.copy()
    sick[7, 0] = broken
    fidelity = assess(healthy, sick).fidelity
    assert (fidelity.non_finite_outputs, fidelity.non_finite_in_reference) == (["y"], [])
    fidelity = assess(sick, healthy + 0.1).fidelity
    assert (fidelity.non_finite_outputs, fidelity.non_finite_in_reference) == ([], ["y"])
    assert fidelity.metrics["sqnr_db"].value == pytest.approx(20, abs=1.5)


def test_a_result_of_another_shape_is_no_better_than_none(measured):
    want = normal(5, 4)
    assert measured(want, want[:, :3])["sqnr_db"] <= 0


def test_decibels_are_never_nan():
    signal, noise = np.array([[0, 0, 1, np.inf, 100], [0, 1, 0, np.inf, 1]])
    assert decibels(signal, noise).tolist() == [MAX_DB, -MAX_DB, MAX_DB, -MAX_DB, 20]


@pytest.mark.parametrize("channels_first", [False, True])
def test_scores_beside_boxes_steer_but_the_whole_output_is_reported(assess, channels_first):
    random = np.random.default_rng(0)
    want = random.random((20, 50, 6)) * [640, 640, 640, 640, 1, 1]
    error = random.normal(0, 0.1, want.shape)
    runs = [array.swapaxes(1, 2) if channels_first else array for array in (want, want + error)]
    assessment, centred = assess(*runs), want - want.mean(axis=0)
    assert assessment.fidelity.metrics["sqnr_db"].value == db(centred, error)
    assert assessment.steering["sqnr_db"].value == db(centred[..., 4:], error[..., 4:])


def test_scores_that_never_vary_steer_by_their_size(assess):
    want = np.hstack([640 * np.random.default_rng(0).random((20, 4)), np.ones((20, 1))])
    assert assess(want, want + 0.01).steering["sqnr_db"].value == pytest.approx(40)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("activation", "inputs"),
    [
        (softmax, normal(40, 10) + np.linspace(0, -12, 10)),
        (
            lambda x: np.maximum(x, 0),
            np.hstack([normal(40, 8, scale=30), np.linspace(-200, 0.05, 40)[:, None]]),
        ),
    ],
    ids=["softmax", "rarely active ReLU"],
)
def test_channels_that_are_small_by_nature_do_not_steer(assess, activation, inputs):
    assessment = assess(activation(inputs), activation(inputs - 0.2 * abs(normal(*inputs.shape))))
    measured = assessment.fidelity.metrics["sqnr_db"].value
    assert assessment.steering["sqnr_db"].value == pytest.approx(measured, abs=0.5)
