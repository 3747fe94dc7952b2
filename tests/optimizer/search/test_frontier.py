from itertools import pairwise, product

import numpy as np
import pytest

from fusewright.optimizer.quantization.plan import DYNAMIC, FLOAT, STATIC
from fusewright.optimizer.search.frontier import Costs, Option, frontier
from fusewright.optimizer.search.preference import favouring_int8


def chain(noises, int8_ms=None, conversion_ms=0.0):
    """Layers a, b, c... in a row, each 2 ms in float."""
    names = "abcdefgh"[: len(noises)]
    times = int8_ms or [1.0] * len(noises)
    return Costs(
        dict.fromkeys(names, 2.0),
        {n: [Option(STATIC, ms, noise)] for n, ms, noise in zip(names, times, noises, strict=True)},
        dict.fromkeys(pairwise(names), conversion_ms),
    )


def in_float(point):
    return "".join(name for name, form in point.layers.items() if form == FLOAT)


def test_layers_go_to_float_in_order_of_error_for_the_time_they_save():
    costs = chain([4, 1, 3], int8_ms=[1, 1, 1.9])
    assert [in_float(point) for point in frontier(costs)] == ["", "c", "ac", "abc"]


def test_a_layer_that_is_slower_in_int8_is_never_quantized():
    assert in_float(frontier(chain([1, 1, 1], int8_ms=[3, 1, 1]))[0]) == "a"


def test_a_slightly_slower_layer_stays_in_int8_to_spare_two_conversions():
    assert in_float(frontier(chain([1, 1, 1], [1, 2.2, 1], conversion_ms=0.3))[0]) == ""


def test_float_layers_come_in_runs_where_conversions_are_dear():
    noises = [0.01, 0.01, 9, 0.01, 9, 0.01, 0.01]
    assert in_float(frontier(chain(noises))[1]) == "ce"
    assert in_float(frontier(chain(noises, conversion_ms=0.6))[1]) == "cde"


def test_a_layer_takes_a_more_careful_form_before_it_gives_up_int8():
    costs = Costs({"a": 2.0}, {"a": [Option(STATIC, 1.0, 9.0), Option(DYNAMIC, 1.1, 1.0)]}, {})
    assert [point.layers["a"] for point in frontier(costs)] == [STATIC, DYNAMIC, FLOAT]


def test_favouring_int8_starts_with_every_layer_in_it_however_slow():
    costs = favouring_int8(chain([1, 5, 2], int8_ms=[9, 9, 9], conversion_ms=4))
    assert [in_float(point) for point in frontier(costs)][:2] == ["", "b"]


@pytest.mark.parametrize("seed", range(5))
def test_no_plan_beats_a_point_on_both_time_and_noise(seed):
    random = np.random.default_rng(seed)
    noises, times = random.lognormal(0, 2, 7), random.uniform(0.5, 2.2, 7)
    points = frontier(chain(list(noises), list(times), conversion_ms=0.2))
    for int8 in map(np.array, product([False, True], repeat=7)):
        ms = np.where(int8, times, 2).sum() + 0.2 * (int8[1:] != int8[:-1]).sum()
        assert not any(ms < p.cost - 1e-6 and noises[int8].sum() < p.noise - 1e-9 for p in points)
