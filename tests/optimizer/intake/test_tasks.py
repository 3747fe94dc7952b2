"""What a single model is taken for, what is read from its outputs, and how it is timed."""

import numpy as np
import pytest

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.workload.readouts import POOLED, SOUND_RATE, TRANSCRIPT
from fusewright.optimizer.workload.samples import Sample, every_feed_of
from tests.graphs import normal
from tests.optimizer import exports
from tests.optimizer.exports import embedder, json_lines, reranker, without, workload_of

TEXTS = {"a.txt": "\n".join("cat " * length for length in (1, 2, 3, 5, 8, 12))}


def pooled(workload):
    """Of three tokens, the last of which is padding."""
    sample = Sample("a", lambda: {"attention_mask": np.array([[1, 1, 0]])})
    read = workload.readout(sample, {"last_hidden_state": np.array([[[1, 4], [3, 0], [9, 9]]])})
    return [vectors[0].tolist() for name, vectors in read.items() if name.startswith(POOLED)]


@pytest.mark.parametrize(
    ("settings", "vectors"),
    [
        ({}, [[1, 4], [2, 2]]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, [[2, 2]]),
        ({"pooling_mode_max_tokens": True}, [[3, 4]]),
        ({"pooling_mode": "lasttoken"}, [[3, 0]]),
        ({"pooling_mode": "cls"}, [[1, 4]]),
    ],
)
def test_an_embedder_is_pooled_as_its_folder_says(settings, vectors, tmp_path):
    workload = workload_of(tmp_path, embedder() | {"1_Pooling/config.json": settings}, TEXTS)
    assert (workload.task, pooled(workload)) == ("embedding", vectors)


def test_token_vectors_without_a_configuration_are_judged_as_they_are(tmp_path):
    assert workload_of(tmp_path, without(embedder(), "config.json"), TEXTS).task == "generic"


def timed_shapes(workload):
    return {name: feed["input_ids"].shape for name, feed in workload.cases.items()}


def test_an_embedder_is_timed_at_the_spread_of_lengths_or_in_padded_batches(tmp_path):
    alone = workload_of(tmp_path, embedder(), evaluation=TEXTS)
    assert timed_shapes(alone) == {"short": (1, 3), "typical": (1, 6), "long": (1, 13)}
    batched = workload_of(tmp_path, embedder(), evaluation=TEXTS, batch_size=2)
    assert timed_shapes(batched) == {"short": (2, 3), "typical": (2, 6), "long": (2, 13)}
    assert batched.cases["short"]["attention_mask"].tolist() == [[1, 1, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("files", "options", "cause"),
    [
        (exports.vocoder(), {"batch_size": 2}, "needs a dynamic batch axis"),
        (exports.ctc_model(), {"shapes": {"input_values": [1, 0, 8]}}, "leaves nothing to compute"),
    ],
)
def test_calls_that_cannot_be_timed_are_refused(files, options, cause, tmp_path):
    with pytest.raises(BadInputError, match=cause):
        workload_of(tmp_path, files, **options)


def passages_by_query(workload):
    feeds = ([*every_feed_of([query])] for query in workload.roles.evaluation)
    return [[len(feed["input_ids"]) for feed in its] for its in feeds]


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", "Query,Passage\ncat,a\ndog,sun\ncat,the mat\ndog,red\ncat,old\n", {}),
        (
            "a.tsv",
            "query\ttext\ncat\ta\ncat\tthe mat\ncat\told\ndog\tsun\ndog\tred\n",
            {"task": "ranking"},
        ),
        (
            "a.jsonl",
            '{"query": "cat", "passages": ["a", "the mat", "old"]}\n'
            '{"query": "dog", "documents": [{"text": "sun"}, {"text": "red"}]}',
            {},
        ),
    ],
    ids=["csv", "tsv", "jsonl"],
)
def test_a_query_is_one_sample(name, content, options, tmp_path):
    workload = workload_of(tmp_path, reranker(), evaluation={name: content}, **options)
    assert (workload.task, passages_by_query(workload)) == ("ranking", [[3], [2]])
    second = workload.roles.evaluation[0].load()["input_ids"][1]
    assert second.tolist() == exports.ids_of("<s> cat <s> the mat")


def test_passages_run_in_batches_and_those_without_a_rival_are_ranked_together(tmp_path):
    lone = [{"query": word, "passage": "sun"} for word in exports.WORDS[:9]]
    samples = {"a.jsonl": json_lines([*exports.ranked_passages(1, 5), *lone])}
    workload = workload_of(tmp_path, reranker(), evaluation=samples, batch_size=4)
    assert passages_by_query(workload) == [[4, 1], [4, 4], [1]]
    assert "9 samples share their query with no other" in workload.sample_warnings[-1]


def test_a_querys_batches_are_joined_though_an_output_differs_in_length(tmp_path):
    samples = {"a.jsonl": '{"query": "cat", "passages": ["a", "sun", "the old mat"]}'}
    workload = workload_of(tmp_path, reranker(), evaluation=samples, batch_size=2)
    [result] = workload.driver.drive(lambda feed, draw: feed, workload.roles.evaluation)
    assert result["attention_mask"].sum(axis=1).tolist() == [4, 4, 6]


def test_a_row_that_lacks_its_passage_is_not_taken_in_silence(tmp_path):
    rows = [*exports.ranked_passages(1, 3), {"query": "cat", "passage": ""}, {"query": "cat"}]
    workload = workload_of(tmp_path, reranker(), evaluation={"a.jsonl": json_lines(rows)})
    assert passages_by_query(workload) == [[3], [1]]
    empty, mixed, *_ = workload.sample_warnings
    assert "text is empty" in empty and "both pairs and single texts" in mixed


def test_an_embedder_takes_a_query_and_its_passages_each_by_itself(tmp_path):
    samples = {"a.jsonl": '{"query": "cat", "passages": ["a", "sun"]}'}
    texts = workload_of(tmp_path, embedder(), evaluation=samples).roles.evaluation
    assert [each.load()["input_ids"][0, 1] for each in texts] == exports.ids_of("cat a sun")


def test_a_vocoder_is_known_by_its_waveform_and_gets_its_voices_rate(tmp_path):
    workload = workload_of(tmp_path, exports.vocoder(), {"a.npz": {"mel": normal(2, 8, 24)}})
    assert workload.task == "audio-synthesis"
    assert workload.readout(None, {})[SOUND_RATE] == 16_000


@pytest.mark.parametrize(
    ("vocabulary", "heard"), [({}, "THE SEE"), ({"vocab.json": {"eng": {}}}, "4 5 6 1 7 6 6")]
)
def test_ctc_drops_repeats_and_then_blanks(vocabulary, heard, tmp_path):
    frames = np.eye(8, dtype=np.float32)[None, ["_|ACTHES".index(x) for x in "_TTHE_||SE_EE"]]
    files, samples = exports.ctc_model() | vocabulary, {"a.npz": {"input_values": frames}}
    workload = workload_of(tmp_path, files, samples)
    assert workload.task == "speech-recognition"
    assert workload.readout(Sample("a", dict), {"logits": frames})[TRANSCRIPT] == heard
