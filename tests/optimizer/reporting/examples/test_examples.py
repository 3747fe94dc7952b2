"""The examples of each task, from comparisons of tiny models whose differences are known."""

import base64
from io import BytesIO
from itertools import product

import numpy as np
import onnx_ir as ir
import pytest
import soundfile
from PIL import Image

from fusewright import optimizer
from fusewright.optimizer.process.clock import Clock
from fusewright.optimizer.reporting.examples import choose, media
from tests.graphs import normal, parse_model
from tests.optimizer import exports
from tests.optimizer.exports import save

SCALED = "g (float[1, 3] x) => (float[1, 3] y) { y = Mul(x, w) }"
ROWS = {"x.npz": {"x": np.float32([[2, 1, 0], [9, 1, 0], [1, 0.9, 0], [5, 1, 0], [3, 1, 0]])}}
RAMP = np.linspace(0, 1, 32, dtype=np.float32)


@pytest.fixture
def compare(tmp_path, monkeypatch, even_layer_times):
    monkeypatch.setattr("fusewright.optimizer.measure.latency._MAX_CALLS_PER_TURN", 1)
    monkeypatch.setattr("fusewright.optimizer.comparison.layers._sqnr", lambda *_: {})

    def compare(a, b, samples, **options):
        a, b = save(tmp_path / "a", a), save(tmp_path / "b", b)
        samples = samples and save(tmp_path / "samples", samples)
        given = {"evaluation": samples, "options": options, "on_progress": compare.log.append}
        return optimizer.compare(a, b, tmp_path / "out", **given)

    compare.log = []
    return compare


def model(graph, **weights):
    return {"model.onnx": parse_model(graph, **{n: np.float32(w) for n, w in weights.items()})}


def scaled_pair():
    return model(SCALED, w=[1, 1, 1]), model(SCALED, w=[0.8, 1, 1])


def content_of(url):
    return BytesIO(base64.b64decode(url.partition(",")[2]))


def png(pixels):
    Image.fromarray(np.uint8(pixels)).save(file := BytesIO(), "PNG")
    return file.getvalue()


def test_the_worst_and_the_median_are_by_the_sqnr_of_a_generic_model(compare):
    worst, typical = compare(*scaled_pair(), ROWS).examples

    assert (worst.role, worst.name, worst.metric) == ("worst", "x.npz sample 1", "sqnr_db")
    assert (typical.role, typical.name) == ("typical", "x.npz sample 4")
    assert typical.value - worst.value == pytest.approx(20 * np.log10(9 / 3))
    assert (worst.outputs.original, worst.outputs.optimized) == ([9, 1, 0], [7.2, 1, 0])
    assert worst.input.picture is None


def test_a_changed_class_is_worse_than_any_noise_and_goes_by_its_name(compare):
    a, b = scaled_pair()
    a["config.json"] = {"id2label": {"0": "cat", "1": "dog", "2": "fox"}}
    samples = {"x.npz": ROWS["x.npz"] | {"labels": np.array([0, 0, 2, 0, 0])}}

    worst, typical = compare(a, b, samples).examples

    assert (worst.name, worst.metric, worst.value) == ("x.npz sample 2", "agreement", 0)
    assert [each.label for each in worst.outputs.original] == ["cat", "dog", "fox"]
    assert [each.label for each in worst.outputs.optimized] == ["dog", "cat", "fox"]
    assert worst.outputs.original[0].probability == pytest.approx(0.44, abs=0.001)
    assert (worst.input.truth, typical.value) == ("fox", 100)


def test_boxes_are_in_shares_of_the_image_as_the_model_saw_it(compare):
    graph = """g (float[1, 3, 20, 40] x) => (float[1, 2, 6] y) {
        m = ReduceMean(x)  z = Mul(m, zero)  t = Squeeze(z)  y = Add(t, rows) }"""
    kept, other = [4, 2, 20, 10, 0.9, 1], [20, 10, 40, 20, 0.5, 0]
    a, b = (model(graph, zero=0, rows=[[kept, x]]) for x in (other, [0, 0, 2, 2, 0.4, 0]))
    preprocess = {"mean": 0.5, "std": 0.25, "channel_order": "bgr"}
    red = {"red.png": png(np.full((60, 120, 3), (200, 30, 10)))}

    [example] = compare(a, b, red, task="detection", preprocess=preprocess).examples

    before, after = example.outputs.original, example.outputs.optimized
    assert [(x.corners, x.label, x.is_matched) for x in before] == [
        ((0.1, 0.1, 0.5, 0.5), "class 1", True),
        ((0.5, 0.5, 1, 1), "class 0", False),
    ]
    assert ([x.is_matched for x in after], example.value) == ([True, False], 0.5)
    picture = Image.open(content_of(example.input.picture.url))
    assert (picture.size, example.input.picture.is_rescaled) == ((40, 20), False)
    assert picture.getpixel((5, 5)) == pytest.approx((200, 30, 10), abs=4)


@pytest.mark.parametrize("is_a_picture", [True, False])
def test_masks_and_where_they_differ(compare, is_a_picture):
    graph = "g (float[1, 1, 32, 32] x) => (float[1, 1, 32, 32] y) { y = Sub(x, level) }"
    x = np.tile(RAMP, 32)
    x = x if is_a_picture else np.random.default_rng(0).permutation(x)
    a, b = model(graph, level=0.5), model(graph, level=0.75)

    report = compare(a, b, {"x.npz": {"x": x.reshape(1, 1, 32, 32)}}, task="segmentation")

    [example] = report.examples
    masks, picture = example.outputs, example.input.picture
    drawn = (masks.original, masks.optimized, masks.differences)
    opaque = [np.asarray(Image.open(content_of(url)).convert("RGBA"))[..., 3] > 0 for url in drawn]
    assert [each.mean() for each in opaque] == [0.5, 0.25, 0.25]
    assert (opaque[2] == opaque[0] ^ opaque[1]).all() and masks.differing == 0.25
    assert picture.is_rescaled if is_a_picture else picture is None


def test_a_query_has_its_passages_in_both_orders(compare):
    a, b, records = exports.reranker(), exports.reranker(), exports.ranked_passages(2, 3)
    weights = b["model.onnx"].graph.initializers["w_score"]
    weights.const_value = ir.tensor(-weights.const_value.numpy(), name="w_score")

    worst, _ = compare(a, b, {"pairs.jsonl": exports.json_lines(records)}).examples

    [query] = worst.input.texts
    sent = [each["passage"] for each in records if each["query"] == query]
    before, after = worst.outputs.original, worst.outputs.optimized
    assert [each.text for each in before] == [sent[each.number - 1] for each in before]
    assert [each.number for each in after] == [each.number for each in reversed(before)]
    assert before[0].score > before[1].score > before[2].score and worst.value == -1


def test_a_voice_is_heard_from_both_models(compare):
    mels = {"mel.npz": {"mel": normal(1, exports.BANDS, 1000)}}

    [example] = compare(exports.vocoder(), exports.vocoder(gain=0.01), mels).examples

    sides = example.outputs.original, example.outputs.optimized
    (loud, rate), (quiet, _) = (soundfile.read(content_of(each.url)) for each in sides)
    assert (sides[0].seconds, sides[0].kept_seconds) == (8, 6)
    assert len(loud) / rate == pytest.approx(6, abs=0.2)
    assert loud.std() / quiet.std() == pytest.approx(5, rel=0.15)


def spelling_pair():
    """They hear a letter in each eighth of a recording, and B takes each C for an H."""
    graph = """g (float[1, 8000] input_values) => (float[1, 8, 8] logits) {
        parts = Reshape(input_values, split)  level = ReduceMean<axes = [2]>(parts)
        apart = Sub(level, levels)  far = Abs(apart)  logits = Neg(far) }"""
    files = exports.without(exports.ctc_model(), "model.onnx")
    levels = np.arange(8, dtype=np.float32) / 10
    return (
        files | {"model.onnx": parse_model(graph, split=np.int64([1, 8, 1000]), levels=each)}
        for each in (levels, levels[[0, 1, 2, 5, 4, 3, 6, 7]])
    )


def spoken(text):
    levels = [exports.LETTERS.index(letter) / 10 for letter in text.replace(" ", "|")]
    soundfile.write(file := BytesIO(), np.repeat(levels, 1000), 16_000, format="WAV")
    return file.getvalue()


def test_a_recording_has_both_transcripts_and_the_true_one(compare):
    samples = {"a.wav": spoken("A SET AT"), "a.txt": "a set at"}
    samples |= {"b.wav": spoken("A CAT AT"), "b.txt": "a cat sat"}

    report = compare(*spelling_pair(), samples)

    worst, typical = report.examples
    assert (worst.outputs.original, worst.outputs.optimized) == ("A CAT AT", "A HAT AT")
    assert (worst.value, typical.value) == (pytest.approx(100 / 3), 0)
    assert (worst.input.truth, worst.input.sound.seconds) == ("a cat sat", 0.5)
    assert "data:" not in report.summary.model_dump_json()


def test_without_include_samples_no_word_of_them_is_stored(compare, tmp_path):
    samples = {"b.wav": spoken("A CAT AT")}

    report = compare(*spelling_pair(), samples, include_samples=False)

    assert report.examples == [] and report.summary.fidelity.metrics["wer"].value > 30
    assert not any("HAT AT" in each.read_text() for each in (tmp_path / "out").iterdir())


@pytest.mark.parametrize("is_late", [False, True])
def test_each_language_model_goes_on_by_itself(compare, monkeypatch, is_late):
    def always(word):
        """Whatever the text, it writes this word and "sat", and then ends."""
        files = exports.language_model()
        graph = "g (int64[1, T] ids) => (float[1, T, 31] logits) { logits = Gather(w, ids) }"
        row = np.eye(len(exports.VOCABULARY))[exports.VOCABULARY.index(word)]
        rows = np.tile(row, (len(row), 1))
        rows[row > 0] = np.eye(len(row))[exports.VOCABULARY.index("sat")]
        rows[exports.VOCABULARY.index("sat")] = np.eye(len(row))[exports.END]
        return files | model(graph, w=rows) | {"generation_config.json": {"eos_token_id": [2]}}

    monkeypatch.setattr(Clock, "must_finish", is_late)
    text = {"texts.txt": "the big red old sun rose"}

    [example] = compare(always("cat"), always("dog"), text).examples

    assert (example.metric, example.input.texts) == ("kl", ["the big red"])
    written = example.outputs and (example.outputs.original, example.outputs.optimized)
    assert written == (None if is_late else ("cat sat", "dog sat"))


@pytest.mark.parametrize("has_encoder", [True, False])
def test_the_parts_of_a_model_write_together(compare, has_encoder):
    build = exports.speech_recognizer if has_encoder else exports.language_model_in_two
    a, b = build(), build()
    b["encoder_model.onnx" if has_encoder else "decoder_model.onnx"].doc_string = "Another file."
    samples = exports.spectra(1) if has_encoder else {"texts.txt": "the big red old sun rose"}

    [example] = compare(a, b, samples).examples

    assert example.outputs.kind == ("transcripts" if has_encoder else "continuations")
    assert example.outputs.original == example.outputs.optimized != ""
    assert {*example.outputs.original.split()} <= {*exports.WORDS}


def test_token_ids_are_spelled_by_the_tokenizer_of_the_model(compare):
    a, b = exports.embedder(), exports.embedder()
    b["model.onnx"].doc_string = "Another file."
    ids = np.array([[*exports.ids_of("the cat sat"), 9]])
    samples = {"x.npz": {"input_ids": ids, "attention_mask": np.array([[1, 1, 1, 0]])}}

    [example] = compare(a, b, samples).examples

    assert (example.metric, example.input.texts) == ("cosine", ["the cat sat"])
    assert example.outputs.size == exports.DEPTH


def test_values_that_are_no_numbers_are_stored_as_null(compare):
    b = model(SCALED, w=[np.nan, 1, 1])

    worst, _ = compare(scaled_pair()[0], b, ROWS).examples

    assert worst.outputs.optimized[0] is None and worst.outputs.original[0] is not None


@pytest.mark.parametrize("case", ["generated inputs", "the same file"])
def test_where_there_is_nothing_to_show(compare, case):
    a, b = scaled_pair()
    assert compare(a, *((b, None) if case == "generated inputs" else (a, ROWS))).examples == []


@pytest.mark.parametrize(
    "step", ["measure.fidelity.stretch_of", "reporting.examples.outputs.values"]
)
def test_a_failure_costs_only_the_examples(compare, monkeypatch, step):
    monkeypatch.setattr(f"fusewright.optimizer.{step}", lambda *_: 1 / 0)

    report = compare(*scaled_pair(), ROWS)

    assert report.examples == [] and report.summary.fidelity.samples == 5
    [said] = (x.message for x in compare.log if "lacks examples" in str(x.message))
    assert "ZeroDivisionError" in said


def test_the_typical_example_goes_first_where_both_are_too_large(compare, monkeypatch):
    monkeypatch.setattr(choose, "_MOST_BYTES", 500)
    assert [each.role for each in compare(*scaled_pair(), ROWS).examples] == ["worst"]


@pytest.mark.parametrize(
    ("precision", "models"), [("int8", ["model.onnx", "model.native.onnx"]), ("fp32", [])]
)
def test_a_job_shows_each_model_that_it_changed(tmp_path, even_layer_times, precision, models):
    graph = "g (float[1, 64] x) => (float[1, 32] y) { y = MatMul(x, w) }"
    files = save(tmp_path / "model", model(graph, w=normal(64, 32)))
    samples = save(tmp_path / "x.npz", {"x": normal(12, 64)})
    options = {"precision": precision, "time_budget_s": 10}

    report = optimizer.optimize(files, tmp_path / "out", calibration=samples, options=options)

    assert [(x.model, x.role) for x in report.examples] == [*product(models, ("worst", "typical"))]
    for example, summary in zip(
        report.examples[::2], (report.summary, report.summary.native), strict=False
    ):
        worst = summary.fidelity.worst_samples[0]
        assert (example.name, example.value) == (worst.name, worst.sqnr_db)


def test_even_noise_makes_small_media():
    random = np.random.default_rng(0)
    picture = media.picture(
        random.integers(256, size=(800, 600, 3), dtype=np.uint8), is_rescaled=True
    )
    sound = media.sound(random.uniform(-1, 1, 44_100), 44_100, 1)
    assert (picture.width, picture.height) == (288, 384)
    assert len(picture.url) < 100_000 and len(sound.url) < 8000
