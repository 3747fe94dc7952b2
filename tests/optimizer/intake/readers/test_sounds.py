import io
import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from fusewright.optimizer.intake import limits
from fusewright.optimizer.options import Preprocess
from tests.optimizer.intake.support import npz, passing, picture, stacked, zipped

AT_16K = Preprocess(sample_rate=16000)
WAVE = passing("float[N, T] x")
MEL = passing("float[N, B, T] input_features")
WHISPER = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1}
WAV2VEC2 = {"feature_extractor_type": "Wav2Vec2FeatureExtractor"}


def tone(seconds, rate=16000, hz=440):
    return 0.5 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)


def encoded(sound, rate=16000, file_format="WAV", subtype=None):
    stream = io.BytesIO()
    soundfile.write(stream, sound, rate, subtype, format=file_format)
    return stream.getvalue()


SHORT = encoded(tone(0.01))
RAMP = np.arange(1, 1101) / 2048
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 48000)


def configured(desk, graph, settings, name="preprocessor_config.json"):
    path = desk.write(name, json.dumps(settings))
    return replace(desk.source(graph), companions={name: path})


def stream_of(desk, declared):
    source = desk.source(passing(f"{declared} x", "int64 sr", "float[2, 1, 4] state"))
    state = {"state": np.zeros((2, 1, 4), np.float32)}
    return source.taking_only(source.inputs[:2], lambda feed: {**feed, **state})


@pytest.mark.parametrize(
    ("file_format", "subtype", "rate", "error"),
    [
        ("WAV", "PCM_U8", 8000, 0.02),
        ("WAV", "PCM_16", 16000, 1e-4),
        ("WAVEX", "PCM_24", 44101, 1e-4),
        ("RF64", "FLOAT", 96000, 1e-4),
        ("WAV", "ULAW", 8000, 0.03),
        ("AIFF", "PCM_16", 22050, 1e-4),
        ("FLAC", "PCM_24", 44100, 1e-4),
        ("MP3", "MPEG_LAYER_III", 44100, 0.03),
        ("OGG", "VORBIS", 22050, 0.03),
        ("OGG", "OPUS", 48000, 0.05),
    ],
)
def test_every_format_gives_the_mean_of_its_channels(
    desk, monkeypatch, file_format, subtype, rate, error
):
    monkeypatch.setattr("fusewright.optimizer.intake.recordings._BLOCK_VALUES", 3000)
    stereo = tone(0.3, rate)[:, None] * [1.5, 0.5]
    found = desk.read(WAVE, "a", encoded(stereo, rate, file_format, subtype), AT_16K)
    assert not found.warnings and stacked(found).shape == (1, 4800)
    np.testing.assert_allclose(stacked(found)[0, 800:-800], tone(0.3)[800:-800], atol=error)


def test_what_lies_above_the_new_rate_does_not_fold_back(desk):
    found = desk.read(WAVE, "a.wav", encoded(tone(0.1, 48000, hz=9000), 48000), AT_16K)
    assert np.abs(stacked(found)[0, 400:-400]).max() < 1e-3


def test_files_that_were_written_to_a_pipe_are_read_whole(desk):
    wav, flac = encoded(RAMP), encoded(RAMP, file_format="FLAC")
    files = {
        "a.wav": wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44:],
        "b.flac": flac[:22] + bytes(4) + flac[26:],
    }
    np.testing.assert_array_equal(stacked(desk.read(WAVE, "s", files, AT_16K)), [RAMP, RAMP])


def test_an_mp3_whose_length_is_misjudged_is_not_cut_silently(desk):
    mp3 = encoded(NOISE, 44100, "MP3")
    files = {"joined.mp3": 2 * mp3, "no-header.mp3": mp3[mp3.index(b"\xff\xfb", 100) :]}
    joined, no_header = desk.read(WAVE, "s", files, AT_16K).warnings
    assert "read only the first 1.1 s of 'joined.mp3'" in joined
    assert "'no-header.mp3', whose header does not cover the rest" in no_header


@pytest.mark.parametrize(
    ("file_format", "tag"),
    [("WAV", b""), ("FLAC", b""), ("OGG", b""), ("MP3", b"ID3\4\0\0\0\0\1\2" + bytes(130))],
    ids=["wav", "flac", "ogg", "mp3"],
)
def test_a_truncated_file_is_refused(desk, file_format, tag):
    content = tag + encoded(NOISE, file_format=file_format)
    for length in (30, len(content) * 3 // 4):
        refusal = desk.refusal(desk.read, WAVE, "a", content[:length])
        assert refusal.startswith("invalid_samples: 'a' is truncated or damaged")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("b.wav", b"", "'b.wav' in 's' is no sound file: it is empty"),
        ("b.mp3", b"<html>", "it is a web page"),
        ("b.wav", encoded(RAMP[:0]), "holds no sound"),
        ("b.wav", encoded(RAMP[:8] * 2048 * 100, subtype="FLOAT"), "has values up to 800"),
        ("b.wav", encoded(RAMP[:8] * np.nan, subtype="FLOAT"), "has values up to nan"),
        ("b.wav", encoded(RAMP[:8], rate=1), "a rate of 1 Hz"),
        ("b", b"\0\0\0\x20ftypM4A \0\0", "Convert it to WAV or FLAC"),
        ("b.m4a", b"\0\0\0\x20ftypmp42\0\0", "Convert it to WAV or FLAC"),
        ("b.webm", b"\x1aE\xdf\xa3\x01", "Convert it to WAV or FLAC"),
        ("b.aac", b"\xff\xf1P\x80\x01", "Convert it to WAV or FLAC"),
    ],
    ids=range(10),
)
def test_one_bad_file_refuses_the_set(desk, name, content, words):
    assert words in desk.refusal(desk.read, WAVE, "s", {"a.wav": SHORT, name: content})


@pytest.mark.parametrize("states_its_length", [True, False])
def test_a_small_file_of_hours_is_refused(desk, states_its_length):
    flac = encoded(np.zeros(100 * (limits.SOUND.most + 1), np.int16), 100, "FLAC")
    flac = flac if states_its_length else flac[:22] + bytes(4) + flac[26:]
    refusal = desk.refusal(desk.read, WAVE, "a.flac", flac, Preprocess(sample_rate=1000))
    assert refusal.startswith("limit_exceeded") and "3,600 seconds of sound" in refusal


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("float[T]", (160,)),
        ("float[]", (1, 160)),
        ("float16[N, 1, T]", (1, 1, 160)),
        ("float[N, T, 1]", (1, 160, 1)),
        ("float[1, 200]", (1, 200)),
    ],
)
def test_layouts_of_a_waveform(desk, declared, shape):
    found = desk.read(passing(f"{declared} x"), "a.wav", SHORT)
    assert stacked(found).shape == shape
    np.testing.assert_allclose(stacked(found).ravel()[:160], tone(0.01), atol=1e-3)
    assert len(found.warnings) == 1 and "16000 Hz was taken" in found.warnings[0]


def test_a_fixed_length_is_padded_or_cut_and_the_other_inputs_say_which(desk):
    graph = passing(
        "float[N, 100] x",
        "int32[N, 100] attention_mask",
        "int64[N] lengths",
        "float[1] sample_rate",
    )
    files = {"a.wav": encoded(RAMP[:60], 8000), "b.wav": encoded(RAMP, 8000)}
    found = desk.read(graph, "s.zip", zipped(files), Preprocess(sample_rate=8000))
    np.testing.assert_array_equal(stacked(found), [[*RAMP[:60], *[0] * 40], RAMP[:100]])
    assert stacked(found, "attention_mask").tolist() == [[1] * 60 + [0] * 40, [1] * 100]
    assert stacked(found, "lengths").tolist() == [60, 100]
    assert stacked(found, "sample_rate").tolist() == [8000, 8000]
    assert found.warnings == ("'s.zip': used only the first 0.0125 s of 'b.wav'.",)


@pytest.mark.parametrize(
    ("declared", "option", "frame", "starts"),
    [
        ("float[N, T]", AT_16K, 512, [0, 512, 1024]),
        ("float[1, 550]", AT_16K, 550, [0, 550]),
        ("float[N, T]", Preprocess(sample_rate=16000, frame=576, hop=512), 576, [0, 512, 1024]),
        ("float[N, T]", Preprocess(sample_rate=16000, frame=100, hop=600), 100, [0, 600]),
    ],
)
def test_a_model_with_state_gets_each_file_frame_by_frame(desk, declared, option, frame, starts):
    files = dict.fromkeys(("a.wav", "b.wav"), encoded(RAMP))
    found = desk.read(stream_of(desk, declared), "s", files, option)
    frames = [np.pad(RAMP, (0, frame))[start : start + frame] for start in starts]
    np.testing.assert_array_equal(stacked(found), 2 * frames)
    assert [sample.file for sample in found.samples] == sorted([*files] * len(starts))
    assert found.samples[0].load()["sr"].tolist() == 16000
    assert ["512 samples (32 ms)" in warning for warning in found.warnings] == [True] * (
        frame == 512
    )


@pytest.mark.parametrize(
    ("declared", "option", "words"),
    [
        ("float[1, 512]", Preprocess(frame=256), "expected 512 samples, found 256"),
        ("float[2, 512]", None, "takes several at once"),
        ("float[1, T]", Preprocess(frame=2**40), "limit_exceeded"),
    ],
)
def test_frames_that_do_not_fit(desk, declared, option, words):
    assert words in desk.refusal(desk.read, stream_of(desk, declared), "a.wav", SHORT, option)


@pytest.mark.parametrize("section", [None, "feature_extractor", "audio_processor"])
def test_whisper_gets_log_mel_windows(desk, section):
    settings = WHISPER | {"feature_size": 128}
    saved = ({section: settings}, "processor_config.json") if section else (settings,)
    files = {"a.wav": encoded(tone(1.7, hz=1000)), "a.txt": "too long"}
    found = desk.read(configured(desk, MEL, *saved), "s", files)
    first, second = stacked(found, "input_features")
    assert first.shape == (128, 100) and first[:, 50].argmax() == 42
    # Padding lies 80 dB below the peak.
    np.testing.assert_allclose(second[:, 75:], second.max() - 2, atol=1e-6)
    assert [sample.transcript for sample in found.samples] == [None, None]
    assert "cut 'a.wav' into parts of 1 s, each a sample, and so ignored all" in found.warnings[0]


@pytest.mark.parametrize("takes_a_mask", [False, True])
def test_wav2vec2_normalizes_what_its_mask_covers(desk, takes_a_mask):
    graph = passing("float[N, 2000] x", *["int64[N, 2000] attention_mask"] * takes_a_mask)
    # As facebook/wav2vec2-base-960h, it does not name its class.
    source = configured(desk, graph, {"feature_size": 1, "sampling_rate": 16000})
    found = desk.read(source, "a.wav", encoded(RAMP))
    covered, padding = np.split(stacked(found)[0], [RAMP.size if takes_a_mask else 2000])
    np.testing.assert_allclose([covered.mean(), covered.std()], [0, 1], atol=1e-4)
    assert not padding.any() and not found.warnings


def test_ast_gets_filter_banks(desk):
    settings = {
        "feature_extractor_type": "ASTFeatureExtractor",
        "max_length": 12,
        "mean": -4,
        "std": 2,
    }
    source = configured(desk, passing("float[N, 12, 128] x"), settings)
    (banks,) = stacked(desk.read(source, "a.wav", encoded(tone(0.1, hz=1000))))
    assert banks[:8].argmax(1).tolist() == [43] * 8
    assert (banks[8:] == 1).all()


@pytest.mark.parametrize(
    ("graph", "settings", "option", "words"),
    [
        (MEL, {}, None, "with the 'preprocessor_config.json'"),
        (passing("float[N, 80, T] x"), {}, None, "is no waveform"),
        (passing("float[N, T] x", "float[N, 8] h"), {}, None, "in the option `state`"),
        (MEL, {"feature_extractor_type": "ClapFeatureExtractor"}, None, "'ClapFeatureExtractor'"),
        (MEL, WHISPER | {"hop_length": 0}, None, "has 0 for 'hop_length'"),
        (MEL, WHISPER | {"chunk_length": 10**9}, None, "limit_exceeded"),
        (WAVE, WAV2VEC2 | {"padding_side": "left"}, None, "has 'left' for 'padding_side'"),
        (WAVE, WAV2VEC2, Preprocess(sample_rate=8000), "is 8000, but the model's"),
    ],
)
def test_models_that_cannot_be_fed_sound(desk, graph, settings, option, words):
    source = configured(desk, graph, settings)
    assert words in desk.refusal(desk.read, source, "a.wav", SHORT, option)


PAIR = ("d/1-2.wav", "d/1-3.flac")
SAID = ['One, "two"', "café"]


@pytest.mark.parametrize(
    ("sounds", "texts"),
    [
        (PAIR, {"d/1-2.txt": '\ufeffOne,\r\n"two"\r\n', "d/1-3.TXT": "café"}),
        (PAIR, {"d/1.trans.txt": '1-3 café\n1-2 One, "two"\n'}),
        (PAIR, {"metadata.csv": 'file_name,text\nd/1-2.wav,"One, ""two"""\nd\\1-3.flac,café'}),
        (PAIR, {"d/metadata.tsv": 'Sentence\tpath\nOne, "two"\t1-2.wav\ncafé\t/x/1-3.flac'}),
        (PAIR, {"metadata.csv": '1-2|One, "two"|one two\n1-3|café|cafe\n'}),
        (
            ("a/1.wav", "b/1.wav"),
            {
                f"{folder}/metadata.jsonl": json.dumps(
                    {"file_name": "1.wav", "transcription": text}
                )
                for folder, text in zip("ab", SAID, strict=True)
            },
        ),
    ],
)
def test_transcripts(desk, sounds, texts):
    found = desk.read(WAVE, "s", dict.fromkeys(sounds, SHORT) | texts, AT_16K)
    assert [sample.transcript for sample in found.samples] == SAID and not found.warnings


@pytest.mark.parametrize(
    "texts",
    [
        {"d/1-2.txt": "one"},
        {"d/1.trans.txt": "1-2 one\n1-3 two\n1-3 three"},
        {"metadata.csv": "file_name,speaker\nd/1-2.wav,Ann\nd/1-3.flac,Bob"},
    ],
)
def test_transcripts_are_used_for_all_or_none(desk, texts):
    found = desk.read(WAVE, "s", dict.fromkeys(PAIR, SHORT) | texts, AT_16K)
    assert [sample.transcript for sample in found.samples] == [None, None]
    assert "ignored the transcripts" in found.warnings[-1] and "d/1-3.flac" in found.warnings[-1]


@pytest.mark.parametrize(
    ("others", "ignored"),
    [
        ({"x.csv": "1,2,3\n4,5,6"}, "a.wav"),
        ({"x.npz": npz(x=np.ones((2, 3)))}, "a.wav"),
        ({"b.wav": SHORT, "cover.png": picture(np.zeros((1, 1), np.uint8))}, "cover.png"),
    ],
)
def test_a_stray_file_does_not_decide_the_format(desk, others, ignored):
    found = desk.read(WAVE, "s", {"a.wav": SHORT} | others)
    assert len(found.samples) == 2 and f"ignored '{ignored}'" in found.warnings[0]


def test_options_for_images_are_not_dropped_silently(desk):
    found = desk.read(WAVE, "a.wav", SHORT, Preprocess(sample_rate=16000, mean=1))
    assert "holds no images, so 'mean' of the option `preprocess` was not" in found.warnings[0]
