"""What a decoder's folder and its samples become."""

import numpy as np
import onnx_ir as ir
import pytest

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.runtimes.calls import weights_of
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal
from tests.optimizer import exports
from tests.optimizer.exports import HEADS, WIDTH, genai_model, language_model, without, workload_of

TEXT = "<s> the cat sat on the mat"
TEXTS = {"a.txt": "the cat sat on the mat\n"}
KEYS = "past_key_values.0.key"


def tokens_of(samples):
    return [sample.text.tokens.tolist() for sample in samples]


def with_input(name, rename=None, length="sequence_length"):
    files = language_model()
    [value] = (each for each in files["model.onnx"].graph.inputs if each.name == name)
    value.name, value.shape = rename or name, ir.Shape(["batch_size", length])
    return files


def dumped_calls():
    def call(seen):
        cache = {f"past_key_values.0.{x}": normal(1, HEADS, seen, WIDTH) for x in ("key", "value")}
        new = {"input_ids": [[seen]], "position_ids": [[seen]]}
        return new | cache | {"attention_mask": np.ones((1, seen + 1), np.int64)}

    return {f"{seen}.npz": call(seen) for seen in range(1, 5)}


@pytest.mark.parametrize(
    "samples",
    [
        TEXTS,
        {"a.npz": {"input_ids": [exports.ids_of(TEXT)]}},
        {"a.npz": {"input_ids": [[0, *exports.ids_of(TEXT)]], "attention_mask": [[0] + [1] * 7]}},
    ],
    ids=["text", "ids", "padded ids"],
)
def test_texts_and_token_ids_need_no_cache(samples, tmp_path):
    workload = workload_of(tmp_path, language_model(), evaluation=samples)
    assert workload.task == "text-generation"
    assert tokens_of(workload.roles.evaluation) == [exports.ids_of(TEXT)]
    assert "with a cache" in workload.description and "of 6 tokens" in workload.description


def test_an_opening_that_all_texts_share_is_not_judged(tmp_path):
    samples = {"a.txt": "the old cat sat\nthe old dog ran on\n"}
    workload = workload_of(tmp_path, language_model(), evaluation=samples)
    assert [each.text.given for each in workload.roles.evaluation] == [3, 3]


def test_samples_that_bring_their_caches_stay_single_calls(tmp_path):
    workload = workload_of(tmp_path, language_model(), dumped_calls())
    assert (workload.task, workload.driver, [*workload.cases]) == ("generic", None, ["call"])
    assert workload.inputs.feedback["present.0.key"] == KEYS


def test_without_a_cache_only_the_configuration_or_the_task_tells(tmp_path):
    files = without(language_model(cache=False), "config.json")
    assert workload_of(tmp_path, files, TEXTS).task == "generic"
    assert "no cache" in workload_of(tmp_path, files, TEXTS, task="text-generation").description


def test_a_decoder_that_embeds_gets_an_empty_cache_and_its_last_token(tmp_path):
    workload = workload_of(tmp_path, language_model(), TEXTS, task="embedding")
    assert "its last token" in workload.description
    assert workload.cases["call"][KEYS].shape == (1, HEADS, 0, WIDTH)
    assert not workload.inputs.placeholders and not workload.inputs.feedback


def timed(workload):
    """By case: the new tokens' shape, the cache's length, and the weight."""
    weights = weights_of(workload.timing_feeds)
    return {
        name: (feed["input_ids"].shape, feed[KEYS].shape[2], weight)
        for (name, feed), weight in zip(workload.cases.items(), weights, strict=True)
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"prefill": ((1, 6), 0, 1), "decode": ((1, 1), 6, 32)}),
        ({"batch_size": 3}, {"prefill": ((3, 6), 0, 1), "decode": ((3, 1), 6, 32)}),
        (
            {"shapes": {"input_ids": [1, 20], KEYS: [1, HEADS, 0, WIDTH]}},
            {"prefill": ((1, 20), 0, 1)},
        ),
        (
            {
                "shapes": [
                    {"input_ids": [2, 1], "attention_mask": [2, 41]},
                    {"input_ids": [1, 1], KEYS: [1, HEADS, 9, WIDTH]},
                ]
            },
            {"decode": ((2, 1), 40, 32), "decode 2": ((1, 1), 9, 32)},
        ),
    ],
)
def test_a_request_is_a_prompt_and_its_steps(options, expected, tmp_path):
    assert timed(workload_of(tmp_path, language_model(), TEXTS, **options)) == expected


def test_a_shared_buffer_is_written_in_place_when_it_is_timed(tmp_path):
    workload = workload_of(tmp_path, genai_model(), TEXTS)
    step, session = workload.cases["decode"], Session(workload.source.path)
    buffer = step.buffers[KEYS, "present.0.key"]
    assert buffer.shape == (1, HEADS, 7, WIDTH) and not buffer[:, :, -1].any()
    session.run_bare(step)
    np.testing.assert_allclose(buffer, session.run(step)["present.0.key"], atol=1e-6)


def test_a_state_that_does_not_grow_gets_no_shared_buffer(tmp_path):
    files = genai_model()
    graph, shape = files["model.onnx"].graph, ["batch_size", 4, 3]
    past, present = (ir.val(x, ir.DataType.FLOAT, shape) for x in ("past_conv.1", "present_conv.1"))
    graph.inputs.append(past)
    graph.append(ir.node("Neg", [past], outputs=[present]))
    graph.outputs.append(present)
    workload = workload_of(tmp_path, files, TEXTS)
    step = workload.cases["decode"]
    Session(workload.source.path).run_bare(step)
    assert [name for name, _ in step.buffers] == [KEYS, "past_key_values.0.value"]


def classifier():
    model = exports.causal_decoder(w_logits=normal(exports.DEPTH, 2))
    model.graph.outputs[0].shape = ir.Shape(["batch_size", "sequence_length", "classes"])
    return language_model() | {"model.onnx": model}


def alone(name):
    return {name: exports.speech_recognizer()[name], **exports.TEXT_FILES}


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (with_input("position_ids", rename="rope"), {}, "takes 'rope', which text does not give"),
        (with_input("position_ids", rename="decoder_input_ids"), {}, "takes two texts"),
        (with_input("input_ids", length=1), {}, "takes 'input_ids' at one length only"),
        (alone("decoder_model_merged.onnx"), {}, "'encoder_hidden_states' from an encoder"),
        (alone("decoder_model.onnx"), {}, "'encoder_hidden_states' from an encoder"),
        (without(genai_model(), "genai_config.json"), {}, "does not say how wide"),
        (without(language_model(), "tokenizer.json"), {}, "holds text.*with its tokenizer.json"),
        (classifier(), {}, "only 2 wide.*set `task`"),
        (language_model(), {"state": {"logits": "h"}}, "`state` cannot pair 'logits: h'"),
        (language_model(), {"shapes": {"ids": [1, 4]}}, "gives 'ids' the shape"),
        (language_model(), {"shapes": {"attention_mask": [1, 4]}}, "not describe one call"),
        (language_model(), {"shapes": {"input_ids": [1, 161]}}, "161 tokens.*Choose other shapes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_names_the_true_cause(files, options, cause, tmp_path):
    with pytest.raises(BadInputError, match=cause):
        workload_of(tmp_path, files, TEXTS, **options)


def test_a_decoder_that_text_cannot_feed_still_takes_arrays(tmp_path):
    workload = workload_of(tmp_path, with_input("input_ids", length=1), dumped_calls())
    assert len(workload.roles.calibration) == 4


def test_caches_in_only_one_set_of_samples_are_refused(tmp_path):
    with pytest.raises(BadInputError, match="only one set holds the model's states"):
        workload_of(tmp_path, language_model(), TEXTS, dumped_calls())
