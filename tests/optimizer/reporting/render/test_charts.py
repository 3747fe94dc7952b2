import pytest

from fusewright.optimizer.reporting.render.charts import (
    Axis,
    latency_chart,
    layer_sqnr_axis,
    trade_off_chart,
)
from tests.optimizer.reports import make_candidate, make_layer, make_report


@pytest.mark.parametrize(
    ("values", "ticks"),
    [
        ([0, 26.4], (0, 10, 20, 30)),
        ([0, 0.07], (0, 0.02, 0.04, 0.06, 0.08)),
        ([-7, 24], (-10, 0, 10, 20, 30)),
        ([0, 0], (0, 0.2, 0.4, 0.6, 0.8, 1)),
    ],
)
def test_an_axis_covers_its_values_in_round_steps(values, ticks):
    assert Axis.covering(values).ticks == ticks


def test_latency_bars_start_at_zero_with_the_original_first():
    (shape,) = make_report().shapes
    backwards = shape.model_copy(update={"timings": dict(reversed(shape.timings.items()))})

    chart = latency_chart(backwards)

    assert next(iter(chart.timings)) == "original"
    assert [chart.axis.at(ms) for ms in (0, 12, 24)] == [0, 40, 80]


def test_lossless_candidates_get_a_row_of_their_own_and_leave_the_axis_alone():
    chart = trade_off_chart(make_report())
    original, fused, int8, native = chart.points

    assert chart.accuracy.ticks[0] <= chart.limit == 10
    assert chart.accuracy.ticks[-1] == 30
    assert original.y == fused.y < chart.y(30) < int8.y < native.y < chart.y(10)
    assert original.x < int8.x < native.x


def test_points_that_crowd_each_other_share_a_label():
    assert [label.text for label in trade_off_chart(make_report()).labels] == ["1, 2", "3", "4"]


def test_there_is_nothing_to_trade_among_lossless_candidates():
    candidates = [make_candidate("original", 24, 150), make_candidate("fused", 20, 120)]

    assert trade_off_chart(make_report(candidates=candidates)) is None


def test_an_identical_layer_does_not_stretch_the_layer_chart():
    layers = [make_layer("first", sqnr_db=150), make_layer("second", sqnr_db=31)]

    axis = layer_sqnr_axis(make_report(layers=layers).layers)

    assert (axis.ticks[-1], axis.at(150)) == (40, 100)
