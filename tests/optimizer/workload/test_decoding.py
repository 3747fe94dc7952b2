"""A decoder that is fed step by step, and one that writes."""

import numpy as np
import pytest

from fusewright.optimizer.graph.last_position import with_every_position
from fusewright.optimizer.runtimes.session import Session
from fusewright.optimizer.runtimes.tap import run_of
from fusewright.optimizer.workload.decoder import Decoder, Decoding
from fusewright.optimizer.workload.generation import Generation
from fusewright.optimizer.workload.model import InputSpec
from fusewright.optimizer.workload.samples import Text
from tests.graphs import normal, run_model
from tests.optimizer import exports
from tests.optimizer.exports import DEPTH, FRAMES, HEADS, WIDTH, workload_of

TOKENS = np.array(exports.ids_of("<s> the cat sat on the old red mat and ran"))
ENCODED = normal(1, FRAMES, DEPTH)


def decoding(workload, **memory):
    files = [each.source.path for each in workload.parts or [workload]]
    runs = [run_of(Session(path)) for path in files[workload.generation is not None :]]
    return Decoding(workload.decoder, runs[0], runs[-1], memory)


def in_pieces(its):
    """A prompt, and then steps."""
    return np.concatenate([its.take(TOKENS[:3]), *(its.take([token]) for token in TOKENS[3:])])


def one_pass(model, folder, **inputs):
    feed = {"input_ids": TOKENS[None], **inputs}
    return run_model(model, feed, folder)["logits"][0]


@pytest.mark.parametrize(
    "files",
    [
        exports.language_model(),
        exports.language_model(cache=False),
        exports.language_model_in_two(),
    ],
    ids=["cache", "no cache", "two files"],
)
def test_steps_give_the_logits_of_one_pass(files, tmp_path):
    places = np.arange(len(TOKENS))[None]
    others = {"position_ids": places, "attention_mask": np.ones_like(places)}
    wanted = one_pass(exports.causal_decoder(takes_cache=False), tmp_path, **others)
    found = in_pieces(decoding(workload_of(tmp_path, files)))
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("kind", ["merged", "unmerged", "cacheless"])
def test_steps_keep_what_the_first_call_made_of_the_encoder(kind, tmp_path):
    files = exports.speech_recognizer(kind)
    wanted = one_pass(files["decoder_model.onnx"], tmp_path, encoder_hidden_states=ENCODED)
    found = in_pieces(decoding(workload_of(tmp_path, files), ENCODED=ENCODED))
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_a_copy_shows_every_position_that_steps_would_give(tmp_path):
    workload = workload_of(tmp_path, exports.genai_model())
    empty = np.zeros((1, HEADS, 0, WIDTH), np.float32)
    inputs = {f"past_key_values.0.{name}": empty for name in ("key", "value")}
    inputs["attention_mask"] = np.ones_like(TOKENS[None])
    shown = one_pass(with_every_position(workload.source.model), tmp_path, **inputs)
    np.testing.assert_allclose(in_pieces(decoding(workload)), shown[2:], atol=1e-4)
    assert len(one_pass(workload.source.model, tmp_path, **inputs)) == 1


@pytest.mark.parametrize(
    ("files", "rows"), [(exports.language_model(), 10), (exports.language_model_in_two(), 4)]
)
def test_a_prompt_counts_once_where_steps_run_other_layers(files, rows, tmp_path):
    workload = workload_of(tmp_path, files)
    followed = decoding(workload).follow(Text(TOKENS), steps=3)
    np.testing.assert_allclose(followed, in_pieces(decoding(workload))[-1 - rows : -1], atol=1e-4)


def written(favourites, **rules):
    """By a decoder that likes these tokens best in each place, the first one most."""

    def run(feed, draw):
        logits = np.zeros((1, 1, 10), np.float32)
        logits[..., favourites[feed["input_ids"].size - 1]] = [3, 2, 1]
        return {"logits": logits}

    inputs = [InputSpec("input_ids", np.dtype(np.int64), (1, "length"))]
    usual = {"opening": [[0]], "ends": [9], "never": [], "never_first": [], "longest": 5}
    generation = Generation("encoded", **(usual | rules), spell=str)
    text = generation.write(Decoding(Decoder(inputs, inputs, "logits", {}), run, run, {}))
    return text.tokens.tolist(), text.given


def test_a_text_ends_at_its_end_token_or_its_longest():
    assert written([[4, 5, 6], [9, 5, 6]]) == ([0, 4, 9], 1)
    assert written([[4, 5, 6]] * 9) == ([0, 4, 4, 4, 4], 1)
    assert written([[4, 5, 6], [0, 5, 6]], ends=[0]) == ([0, 4, 0], 1)


def test_an_opening_takes_the_likeliest_of_what_may_stand_there():
    favourites = [[7, 2, 1], [7, 8, 6], [9, 5, 6]]
    assert written(favourites, opening=[[0], [1, 2], [3]]) == ([0, 2, 3, 9], 3)


def test_suppressed_tokens_give_way_to_the_next_best():
    assert written([[4, 9, 6]] * 2, never=[4, 5000], never_first=[9]) == ([0, 6, 9], 1)
