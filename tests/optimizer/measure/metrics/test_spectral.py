import numpy as np
import pytest

from tests.graphs import normal

HISS = normal(1, 8192, scale=0.1)


def test_a_gain_is_that_many_decibels_in_every_band(measured):
    figures = measured([HISS], [HISS / 2], "audio-synthesis")
    assert figures["spectral_db"] == pytest.approx(20 * np.log10(2), rel=1e-4)
    assert figures["same_length"] == 100


def test_a_phase_that_ruins_the_sqnr_is_not_heard(measured):
    figures = measured([HISS], [-HISS], "audio-synthesis")
    assert figures["spectral_db"] == 0 and figures["sqnr_db"] < 0


def test_what_a_shorter_sound_lacks_counts_as_silence(measured):
    figures = measured([HISS] * 2, [HISS, HISS[:, :4096]], "audio-synthesis")
    assert figures["same_length"] == 50 and figures["spectral_db"] > 10


def test_a_sound_that_is_no_number_is_ruined(measured):
    assert measured([HISS], [HISS * np.nan], "audio-synthesis")["spectral_db"] == 80
