import numpy as np
import pytest

from fusewright.optimizer.intake.plausibility import sample_warnings
from fusewright.optimizer.workload.samples import Sample
from tests.graphs import normal

FIRST, SECOND = normal(40, 1, 3, 4, 4), normal(40, 1, 3, 4, 4, seed=1)
PIXELS = np.random.default_rng(0).uniform(0, 255, FIRST.shape).astype(np.float32)


def samples(arrays, labels=None):
    return [Sample("s", lambda array=array: {"x": array}, labels) for array in arrays]


@pytest.mark.parametrize(
    ("calibration", "evaluation"),
    [
        (FIRST, SECOND),
        (FIRST, []),
        ([], []),
        (PIXELS, PIXELS[:, :, ::-1]),
        (FIRST, np.where(SECOND > 1, -np.inf, SECOND)),
        ([np.array([f"word {n}"], object) for n in range(40)], []),
    ],
)
def test_sound_samples_get_no_warning(calibration, evaluation):
    assert sample_warnings(samples(calibration), samples(evaluation)) == []


@pytest.mark.parametrize(
    ("calibration", "evaluation", "words"),
    [
        (FIRST[:12], SECOND, "Only 12 calibration samples"),
        ([], SECOND[:1], "Only 1 evaluation sample:"),
        ([FIRST[0]] * 40, SECOND, "All 40 calibration samples are identical"),
        ([*FIRST[:10]] * 4, SECOND, "Only 10 of the 40 calibration samples differ"),
        (FIRST, [*SECOND, *FIRST[:3]], "3 of the 43 evaluation samples repeat"),
        (PIXELS, SECOND, "raw pixels (0 to 255)"),
        (FIRST, PIXELS / 255, "Preprocess both alike"),
        (FIRST, SECOND + 5, "Preprocess both alike"),
    ],
)
def test_each_doubt_gets_one_warning(calibration, evaluation, words):
    (warning,) = sample_warnings(samples(calibration), samples(evaluation))
    assert words in warning


def test_one_class_only():
    (warning,) = sample_warnings(samples(FIRST, np.array([3])), [])
    assert "have the label 3" in warning
