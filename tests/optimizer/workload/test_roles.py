import pytest

from fusewright.optimizer.workload.roles import assign_roles
from fusewright.optimizer.workload.samples import Sample


def samples(count, prefix="c"):
    return [Sample(f"{prefix}{number}", dict) for number in range(count)]


def names(roles):
    return [
        [s.name for s in part] for part in (roles.calibration, roles.held_out, roles.evaluation)
    ]


@pytest.mark.parametrize(
    ("calibration", "evaluation", "counts"),
    [
        (200, 0, [120, 40, 40]),
        (200, 7, [160, 40, 7]),
        (12, 0, [8, 2, 2]),
        (1000, 0, [700, 100, 200]),
    ],
)
def test_every_sample_has_exactly_one_role(calibration, evaluation, counts):
    roles = assign_roles(samples(calibration), samples(evaluation, "e"), seed=0)
    assert [len(part) for part in names(roles)] == counts
    assert len({name for part in names(roles) for name in part}) == calibration + evaluation
    assert not roles.overlap


def test_the_seed_decides_the_split():
    first, again, other = (names(assign_roles(samples(50), [], seed)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("count", [1, 4])
def test_too_few_samples_take_every_role_and_that_is_known(count):
    roles = assign_roles(samples(count), [], seed=0)
    assert [len(part) for part in names(roles)] == [count] * 3
    assert roles.overlap


def test_scarce_samples_fit_and_steer_but_the_evaluation_stays_apart():
    roles = assign_roles(samples(7), [], seed=0)
    fitted, steering, judging = names(roles)
    assert (len(fitted), len(judging), fitted) == (5, 2, steering)
    assert not set(fitted) & set(judging) and not roles.overlap


@pytest.mark.parametrize(
    ("enough", "fitted_on", "judged"),
    [(30, 0, 40), (50, 0, 50), (65, 0, 40), (50, 110, 50), (50, 120, 40)],
)
def test_the_last_calibration_samples_make_up_a_small_lack_of_evaluation_samples(
    enough, fitted_on, judged
):
    usual = assign_roles(samples(200), [], seed=0)
    roles = usual.judging_on(enough, fitted_on)
    assert len(roles.evaluation) == judged
    assert (roles.calibration, roles.held_out) == (
        usual.calibration[: 160 - judged],
        usual.held_out,
    )
