"""What a folder of several models becomes."""

from itertools import islice

import pytest

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.intake.generation_rules import generation_of
from fusewright.optimizer.intake.model import load_export
from fusewright.optimizer.intake.workload import read_workload
from fusewright.optimizer.options import Options
from tests.graphs import run_model
from tests.optimizer import exports
from tests.optimizer.exports import (
    END,
    ENGLISH,
    GERMAN,
    NO_TIMES,
    START,
    TRANSCRIBE,
    WHISPER_RULES,
    spectra,
    speech_recognizer,
    without,
    workload_of,
)

ENCODER, DECODER = "encoder_model.onnx", "decoder_model.onnx"
MERGED, STEPS = "decoder_model_merged.onnx", "decoder_with_past_model.onnx"
RULES = "generation_config.json"
PLAIN = exports.stream_model()["model.onnx"]


def export_of(folder, files):
    return load_export(exports.save(folder / "model", files), folder, None)


@pytest.mark.parametrize(
    ("run", "others"),
    [
        ([ENCODER, MERGED], [DECODER, STEPS, "encoder_model_quantized.onnx"]),
        ([ENCODER, DECODER, STEPS], ["decoder_model.native.onnx", "decoder_model.fused.onnx"]),
        ([MERGED], [DECODER, STEPS]),
        (["model.onnx"], ["model_q4f16.onnx", "model_qint8_avx512.onnx", "model_O3.onnx"]),
        (["model_int8.onnx"], []),
    ],
)
def test_only_the_files_that_run_are_taken(run, others, tmp_path):
    export = export_of(tmp_path, dict.fromkeys([*others, *run], PLAIN))
    assert [part.file_name for part in export.parts] == run
    assert sorted(export.left_out) == sorted(others)


@pytest.mark.parametrize("names", [["a.onnx", "b.onnx"], [ENCODER, STEPS], [ENCODER, "b.onnx"]])
def test_models_that_are_no_parts_of_one_are_refused(names, tmp_path):
    with pytest.raises(BadInputError, match="holds 2 models"):
        export_of(tmp_path, dict.fromkeys(names, PLAIN))


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return workload_of(tmp_path_factory.mktemp("whisper"), speech_recognizer(), spectra(3))


def test_the_description_names_the_parts_and_what_is_left_out(whisper):
    assert whisper.task == "speech-recognition"
    assert f"in '{ENCODER}' and '{MERGED}'" in whisper.description
    assert f"leaves out, '{DECODER}' and '{STEPS}'" in whisper.description


def test_the_original_writes_each_text_greedily(whisper, tmp_path):
    files, sample = speech_recognizer(), whisper.roles.held_out[0]
    [states] = run_model(files[ENCODER], sample.load(), tmp_path).values()
    tokens = sample.text.tokens
    feed = {"input_ids": tokens[None, :-1], "encoder_hidden_states": states}
    logits = run_model(files[DECODER], feed, tmp_path)["logits"][0]
    language = max(ENGLISH, GERMAN, key=logits[0].__getitem__)
    assert tokens[:4].tolist() == [START, language, TRANSCRIBE, NO_TIMES]
    logits[:, WHISPER_RULES["suppress_tokens"]] = logits[3, END] = -1e9
    assert tokens[4:].tolist() == logits[3:].argmax(axis=1).tolist()
    assert tokens[-1] == END or len(tokens) == exports.LONGEST_TEXT


def test_a_request_is_timed_on_the_file_that_takes_each_call(tmp_path):
    workload = workload_of(tmp_path, speech_recognizer("unmerged"), spectra(1), batch_size=2)
    steps = len(workload.roles.held_out[0].text.tokens) - 5
    assert {name: (x.part, x.repeats, x.tokens) for name, x in workload.cases.items()} == {
        "encode": (ENCODER, 1, 0),
        "prefill": (DECODER, 1, 8),
        "decode": (STEPS, steps, 2),
    }
    assert [[*part.cases] for part in workload.parts] == [["encode"], ["prefill"], ["decode"]]


def test_a_replay_takes_as_many_samples_as_its_plan_had_time_for(tmp_path):
    model = exports.save(tmp_path / "model", speech_recognizer("cacheless"))
    samples = [exports.save(tmp_path / "samples", spectra(20)), None]
    workload = read_workload(model, samples, Options(), 0, tmp_path / "scratch", fitted_on=9)
    assert [len(part.roles.calibration) for part in workload.parts] == [9, 9]


def test_the_layers_of_both_branches_are_probed(whisper):
    decoder = whisper.parts[-1]
    calls = islice(decoder.driver.calls(decoder.roles.held_out, ()), 4)
    assert [each.load()["use_cache_branch"][0] for each in calls] == [False, True, False, True]


@pytest.mark.parametrize(
    ("rules", "opening"),
    [
        (WHISPER_RULES, [[START], [ENGLISH, GERMAN], [TRANSCRIBE], [NO_TIMES]]),
        (WHISPER_RULES | {"language": "de"}, [[START], [GERMAN], [TRANSCRIBE], [NO_TIMES]]),
        (
            WHISPER_RULES | {"forced_decoder_ids": [[1, GERMAN], [2, 9]]},
            [[START], [GERMAN], [9], [NO_TIMES]],
        ),
        (WHISPER_RULES | {"is_multilingual": False}, [[START], [NO_TIMES]]),
        ({"decoder_start_token_id": 0, "eos_token_id": [1, 2]}, [[0]]),
        ({"decoder_start_token_id": 2, "eos_token_id": 2, "forced_bos_token_id": 0}, [[2], [0]]),
    ],
    ids=["any language", "stated", "forced", "English only", "T5", "BART"],
)
def test_a_text_opens_as_the_configuration_says(rules, opening, tmp_path):
    encoder = export_of(tmp_path, {ENCODER: PLAIN, RULES: rules}).whole
    assert generation_of(encoder).opening == opening


def test_a_bad_word_of_one_token_is_never_written(tmp_path):
    rules = {"decoder_start_token_id": 9, "eos_token_id": 0, "bad_words_ids": [[9], [4, 5]]}
    assert generation_of(export_of(tmp_path, {ENCODER: PLAIN, RULES: rules}).whole).never == [9]


def test_a_text_is_spelled_without_special_tokens(whisper):
    assert whisper.generation.spell(exports.ids_of("<s> <|en|> the cat </s>")) == "the cat"


CACHELESS, UNMERGED = speech_recognizer("cacheless"), speech_recognizer("unmerged")


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (without(CACHELESS, RULES), {}, "'decoder_start_token_id' is missing.*generation_config"),
        (CACHELESS | {DECODER: PLAIN}, {}, f"'{DECODER}' is no decoder of text"),
        (without(UNMERGED, ENCODER), {}, "from an encoder. Send the folder that holds them both"),
        (UNMERGED, {"state": {"present": "past"}}, "`state` cannot pair"),
        (CACHELESS, {"task": "embedding"}, "but not embedding"),
        (CACHELESS, {"outputs": ["logits"]}, "`outputs` is for a single model"),
        (CACHELESS, {"gate": {"min_cosine": 0.9}}, "Leave min_cosine out"),
        (exports.language_model_in_two(), {"accuracy": {"max_wer": 5}}, "Leave max_wer out"),
        (exports.language_model_in_two(), {"task": "speech-recognition"}, "but not speech"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_names_the_true_cause(files, options, cause, tmp_path):
    with pytest.raises(BadInputError, match=cause):
        workload_of(tmp_path, files, **options)
