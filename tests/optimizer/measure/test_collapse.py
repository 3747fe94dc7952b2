import numpy as np
import pytest

from tests.graphs import normal


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((9, 5), 1), ((9, 5, 7), 1), ((9, 7, 5), 2), ((9, 5, 6, 6), 1), ((9, 6, 6, 5), 3)],
    ids=["vectors", "NCL", "NLC", "NCHW", "NHWC"],
)
def test_constant_channels_are_counted(assess, shape, axis):
    want = normal(*shape)
    got = want.copy()
    np.moveaxis(got, axis, 0)[[1, 3]] = 0.5
    assert assess(want, got).fidelity.collapsed_channels == 2


def test_a_channel_that_is_dead_in_the_original_too_is_not(assess):
    want = normal(9, 3) * np.float32([1, 0, 1e-7])
    assert assess(want, want * np.float32([1, 0, 0])).fidelity.collapsed_channels == 0


def test_an_axis_whose_size_varies_holds_no_channels(assess):
    want = [normal(1, length, 3) for length in (2, 3, 4)]
    got = [array.copy() for array in want]
    got[2][0, 3] = 1
    assert assess(want, got).fidelity.collapsed_channels == 0
    assert assess(want, [0 * array for array in want]).fidelity.collapsed_channels == 3


def test_masks_do_not_pass_for_variation(assess):
    want = normal(9, 3)
    got = want * np.float32([1, 1, 0])
    want[0, 2] = got[0, 2] = -np.inf
    assert assess(want, got).fidelity.collapsed_channels == 1


@pytest.mark.parametrize(("activation", "collapsed"), [(1e-7, 0), (0.05, 1)])
def test_a_rare_activation_counts_unless_it_is_rounding_noise(assess, activation, collapsed):
    want = np.hstack([normal(40, 3), np.zeros((40, 1))])
    got = want + np.float32([0.1, 0.1, 0.1, 0])
    want[5, 3] = activation
    assert assess(want, got).fidelity.collapsed_channels == collapsed


def test_scores_that_one_scale_erased_count_although_boxes_err_more(assess):
    want = np.random.default_rng(0).random((40, 6)) * [640, 640, 640, 640, 1, 1]
    assert assess(want, 2.5 * np.rint(want / 2.5)).fidelity.collapsed_channels == 2


def test_a_flag_that_is_never_raised_counts_although_it_mostly_agrees(assess):
    want = np.arange(100) < 3
    fidelity = assess(want, np.zeros_like(want)).fidelity
    assert (fidelity.metrics["agreement"].value, fidelity.collapsed_channels) == (97, 1)


def test_varying_on_either_set_of_samples_clears_a_channel(assess):
    want = normal(9, 2)
    stuck, moving = assess(want, want * np.float32([1, 0])).spans, assess(want, want).spans
    assert (stuck.collapsed(), stuck.merged(moving).collapsed()) == (1, 0)
