"""Each workload's figures, on answers whose distance is known."""

import numpy as np
import pytest

from benchmarks.workloads.targets import Target
from benchmarks.workloads.trials import ranking, speaking, transcribing
from benchmarks.workloads.trials.spectra import mel_power

NOISE = np.random.default_rng(0).standard_normal(4096)


def quality(trial, want, got):
    return trial.quality(None, want, got)


def test_a_swap_within_a_query_costs_more_there_than_over_all_pairs():
    figures = quality(ranking.Ranking, [[1, 2, 3, 4], [5, 6, 7, 8]], [[2, 1, 3, 4], [5, 6, 7, 8]])
    assert figures == pytest.approx({ranking.OVER_PAIRS: 1 - 12 / 504, ranking.WITHIN_QUERIES: 0.9})


def test_sounds_of_another_length_count_against_the_length_alone():
    figures = quality(speaking.Speaking, [NOISE, NOISE], [10 * NOISE, NOISE[:-256]])
    assert figures == pytest.approx({speaking.SAME_LENGTH: 50, speaking.DISTANCE: 20})


def test_a_distance_over_no_sentence_meets_no_target():
    distance = quality(speaking.Speaking, [NOISE], [NOISE[:-256]])[speaking.DISTANCE]
    assert not Target(speaking.DISTANCE, "≤", 1.5).is_met(distance, 1.5)


def test_a_kilohertz_is_15_of_the_45_mels_under_8_kilohertz():
    tone = np.sin(2 * np.pi * 1000 * np.arange(1600) / 16_000)
    power = mel_power(tone, 16_000, window=400, hop=160, bands=44)
    assert power.shape == (44, 11)
    assert power[:, 5].argmax() == 14


@pytest.mark.parametrize(
    ("got", "percent"), [("abcd", 0), ("bcd", 25), ("axcd", 25), ("", 100), ("abcd" * 3, 200)]
)
def test_every_kind_of_edit_is_an_error(got, percent):
    assert transcribing.error_rate(["abcd"], [got]) == percent


def test_a_relative_target_takes_the_rivals_best_setting_and_needs_the_rival():
    figures = {"llama Q4": {"x": 10.0}, "llama Q4 with flash": {"x": 20.0}, "llama Q8": {"x": 99.0}}
    assert Target("x", "≥", 1.5, "llama Q4").bound(figures, has_vnni=False) == 30
    assert Target("x", "≤", 1.5, "llama Q4").bound(figures, has_vnni=False) == 15
    assert Target("x", "≥", 1.5, "absent").bound(figures, has_vnni=False) is None


def test_a_target_may_be_higher_on_vnni():
    target = Target("x", "≥", 2, limit_on_vnni=2.5)
    assert [target.bound({}, has_vnni) for has_vnni in (False, True)] == [2, 2.5]
