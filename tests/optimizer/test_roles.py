import pytest

from optimizer.intake.types import Sample
from optimizer.roles import assign_roles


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
        (5, 0, [1, 2, 2]),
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
