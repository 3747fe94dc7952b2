import pytest

from fusewright.optimizer.measure.metrics.word_errors import word_errors
from fusewright.optimizer.workload.readouts import transcribed
from fusewright.optimizer.workload.samples import Sample


@pytest.mark.parametrize(
    ("truth", "heard", "tally"),
    [
        ("the cat sat on the mat", "the bat sat the mat today", (3, 6)),
        ("Don't stop, Émile!", "dont stop émile", (0, 3)),
        ("a b", "b a", (2, 2)),
        ("a b c", "", (3, 3)),
        ("", "thank you", (2, 1)),
        ("今天天气好", "今天天很好", (1, 5)),
    ],
)
def test_errors_are_substitutions_insertions_and_deletions(truth, heard, tally):
    assert word_errors(truth, heard) == tally


def heard(*texts, truths=(None, None)):
    samples = (Sample("a", dict, transcript=truth) for truth in truths)
    return [*map(transcribed, texts, samples)]


def test_the_rate_is_over_all_words_and_the_worst_transcripts_are_kept(assess):
    original = heard("a b c d e f", "g h", truths=("a b c d x x", "g h"))
    fidelity = assess(original, heard("a b c d e f", "g"), "speech-recognition").fidelity
    rates = {name: each.value for name, each in fidelity.metrics.items() if "wer" in name}
    assert rates == {"wer": 12.5, "true_wer": 37.5, "true_wer_of_original": 25}
    assert [(x.name, x.original, x.optimized) for x in fidelity.transcripts] == [
        ("sample 1", "g h", "g")
    ]


def test_a_model_that_babbles_gets_over_100_percent(assess):
    found = assess(heard("a", "b"), heard("a x x x", "b"), "speech-recognition")
    rate = found.fidelity.metrics["wer"]
    assert rate.interval[0] <= rate.value == 150 <= rate.interval[1]
    assert "true_wer" not in found.fidelity.metrics
