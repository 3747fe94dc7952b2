import numpy as np
import pytest

from fusewright.optimizer.workload.spectra import mel_power


def _tone(hz, rate=16000):
    return np.sin(2 * np.pi * hz * np.arange(rate // 4) / rate).astype(np.float32)


@pytest.mark.parametrize("window", [400, 255])
@pytest.mark.parametrize("length", [0, 1, 2, 159, 160, 1000])
def test_sound_of_any_length_has_a_frame_for_each_hop_and_one_more(length, window):
    power = mel_power(_tone(440)[:length], 16000, window=window, hop=160, bands=20)
    assert power.shape == (20, 1 + length // 160)
    assert power.dtype == np.float32 and np.isfinite(power).all()


# On Slaney's scale, 200 Hz is 3 mels, 1 kHz is 15 and 6.4 kHz is 42.
@pytest.mark.parametrize(("hz", "mels"), [(200, 3), (1000, 15), (6400 / 6.4**0.333, 33)])
def test_a_tone_lies_in_the_band_of_its_pitch(hz, mels):
    power = mel_power(_tone(hz), 16000, window=1024, hop=256, bands=41, highest_hz=6400)
    assert power[:, 8].argmax() + 1 == mels


def test_a_click_is_loudest_in_the_frame_that_is_centred_on_it_and_flat():
    click = np.zeros(8000, np.float32)
    click[10 * 256] = 1
    power = mel_power(click, 16000, window=2048, hop=256, bands=20)
    assert power.sum(0).argmax() == 10
    np.testing.assert_allclose(power[:, 10], 2048 / 16000, rtol=0.01)
