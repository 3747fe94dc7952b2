import json

import pytest

from tests.optimizer.intake.support import TOKENIZER, labels_of, passing, proto_of, stacked, zipped

IDS = [[1, 4, 6, 2], [1, 5, 7, 0, 6, 2]]
TWO_MODELS = '{"model": {}, ' + TOKENIZER[1:]


def encoder(shape="[N, S]"):
    names = ("attention_mask", "input_ids", "token_type_ids", "position_ids")
    return passing(*(f"int32{shape} {name}" for name in names))


def rows(found, name="input_ids"):
    return [row for sample in found.samples for row in sample.load()[name].tolist()]


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("a.txt", "good film\r\n\r\nbad café, film", None),
        ("a.txt", "text\tlabel\ngood film\t1\nbad café, film\t0\n", [1, 0]),
        ("a.txt", "1\tgood film\n0\tbad café, film\n", [1, 0]),
        ("a.dat", "class_id|Review\n1|good film\n0|bad café, film\n", [1, 0]),
        ("a.tsv", 'text\tlabel\n"good\nfilm"\t1\nbad café, film\t0\n', [1, 0]),
        ("a.csv", 'text\n"good\nfilm"\nbad café, film\n', None),
        ("a.csv", "id,tweet,label\n7,good film,1\n8,bad café; film,0\n", [1, 0]),
        ("a.tsv", 'good film\t1\nbad café" film\t0\n', [1, 0]),
        ("a.csv", 'idx,sentence,label\n0,good film,1.0\n1,"bad café, film",0\n', [1, 0]),
        ("a.jsonl", '{"text":"good film","label":1}\n{"text":"bad café, film","label":0}', [1, 0]),
        ("a.json", '["good film", "bad café, film"]', None),
    ],
)
def test_forms_of_text(desk, name, text, labels):
    files = {
        name: text,
        "tokenizer.json": TOKENIZER,
        "vocab.txt": "a",
        "tokenizer_config.json": "{}",
    }
    found = desk.read(encoder(), "s.zip", zipped(files))
    assert rows(found) == IDS and labels_of(found) == labels and not found.warnings


def test_fixed_length_pads_and_truncates(desk):
    files = {"a.txt": "good film\nbad café, film", "tokenizer.json": TOKENIZER}
    found = desk.read(encoder("[2, 5]"), "s", files)
    assert rows(found) == [[1, 4, 6, 2, 3], [1, 5, 7, 0, 2]]
    assert rows(found, "attention_mask") == [[1, 1, 1, 1, 0], [1] * 5]
    assert rows(found, "position_ids")[1] == [0, 1, 2, 3, 4]


def test_pairs(desk):
    files = {"a.csv": "sentence1,sentence2\ngood,bad film", "tokenizer.json": TOKENIZER}
    found = desk.read(encoder(), "s", files)
    assert rows(found) == [[1, 4, 2, 5, 6, 2]]
    assert rows(found, "token_type_ids") == [[0, 0, 0, 1, 1, 1]]


def test_tokenizer_that_came_with_the_model(desk):
    model = proto_of(encoder()).SerializeToString()
    source = desk.load(zipped({"model.onnx": model, "tokenizer.json": TOKENIZER}))
    assert rows(desk.read(source, "a.txt", "good film")) == IDS[:1]


def test_model_that_takes_strings_needs_no_tokenizer(desk):
    found = desk.read(passing("string[N, 1] x"), "a.txt", "good, film\nbad\n")
    assert stacked(found).tolist() == [["good, film"], ["bad"]]


def test_a_line_does_not_fill_a_row_of_several_strings(desk):
    refusal = desk.refusal(desk.read, passing("string[N, 3] x"), "a.txt", "good film\n")
    assert "line 1 has the wrong shape for input 'x': expected [N, 3], found [1, 1]" in refusal


def test_table_of_token_ids_is_no_text(desk):
    found = desk.read(passing("int64[N, S] input_ids"), "a.csv", "a,b,c\n1,4,2\n1,5,2\n")
    assert rows(found) == [[1, 4, 2], [1, 5, 2]]


@pytest.mark.parametrize(
    ("graph", "files", "words"),
    [
        (encoder(), {"a.txt": "good film"}, "with its tokenizer.json"),
        (encoder(), {"a.txt": "good", "tokenizer.json": "{}"}, "not a usable tokenizer"),
        (encoder(), {"a.txt": "good", "tokenizer.json": TWO_MODELS}, "repeats a key, 'model'"),
        (encoder(), {"a.csv": "a,b\ngood,bad\n", "tokenizer.json": TOKENIZER}, "which field"),
        (encoder(), {"a.csv": "text,text\ngood,bad\n", "tokenizer.json": TOKENIZER}, "several"),
        (passing("float[N, 4] x"), {"a.txt": "good", "tokenizer.json": TOKENIZER}, "cannot feed"),
    ],
    ids=["none", "broken", "repeated key", "unclear", "twice", "not a language model"],
)
def test_refusals(desk, graph, files, words):
    assert words in desk.refusal(desk.read, graph, "s", files)


@pytest.fixture(params=["tokens", "strings"])
def read_texts(desk, request):
    """Reads a file for either kind of model, and checks it against the same texts in JSON."""

    def read(name, content):
        if request.param == "strings":
            found = desk.read(passing("string[N] input_ids"), name, content)
            return found, rows(found)
        found = desk.read(encoder(), "s", {name: content, "tokenizer.json": TOKENIZER})
        return found, rows(found)

    def check(name, content, texts):
        found, values = read(name, content)
        assert values == read("clean.json", json.dumps(texts))[1]
        return found

    return check


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", 'text\n"good\nfilm"\nbad\n', ["good\nfilm", "bad"]),
        ("a.csv", "text\nroom 101\nflight 93\n", ["room 101", "flight 93"]),
        ("a.csv", "Sentence\ngood, film\nbad; film, 2\n", ["good, film", "bad; film, 2"]),
        ("a.csv", "text\ngood\ntext\n", ["good", "text"]),
        ("a.csv", "text,label\nTotal,0\nSum:,1\n#bad,0\n", ["Total", "Sum:", "#bad"]),
        ("a.csv", "text,label\nbad; film,0\ngood; film,1\n", ["bad; film", "good; film"]),
        ("a.csv", "text;label\nbad|a, b;0\ngood|c, d;1\n", ["bad|a, b", "good|c, d"]),
        ("a.csv", 'text,label\na 5" film,0\n"a ""b""",1\n', ['a 5" film', 'a "b"']),
        ("a.tsv", 'text\tlabel\n"good\t1\nbad\t0\n5"\t1\n', ['"good', "bad", '5"']),
        ("a.txt", "text\tlabel\ngood film\t1\n", ["good film"]),
        ("a.txt", "good film, 1999\nbad film, 2004\n", ["good film, 1999", "bad film, 2004"]),
        ("a.csv", "text\ngood, film\nbad, film\n", ["good, film", "bad, film"]),
        ("a.txt", '"good" film, bad\n"bad, film\n', ['"good" film, bad', '"bad, film']),
    ],
)
def test_every_row_is_one_whole_text(read_texts, name, content, texts):
    assert not read_texts(name, content, texts).warnings


@pytest.mark.parametrize(("name", "first"), [("a.csv", "tweet"), ("a.txt", "text")])
def test_a_first_line_that_may_be_a_header_is_named(read_texts, name, first):
    assert f"'{first}'" in read_texts(name, f"{first}\ngood\n", [first, "good"]).warnings[0]


@pytest.mark.parametrize(
    "content",
    ['text,label\n"good,1\nbad,0\na 5" film,1\n', 'text;label\n"good;1\n', 'text\n"good\nbad\n'],
)
def test_a_stray_quote_merges_no_rows(desk, read_texts, content):
    refusal = desk.refusal(read_texts, "a.csv", content, [])
    assert "stray quotation mark in the row that starts on line 2" in refusal


def test_a_second_text_is_not_left_out_in_silence(read_texts):
    found = read_texts("a.csv", "query,text\nbad,good\n", ["good"])
    assert "ignored" in found.warnings[0] and "'query'" in found.warnings[0]


def test_the_header_shows_text_among_numbers(desk):
    files = {"a.csv": "id,text,label,fold\n7,good,1,0", "tokenizer.json": TOKENIZER}
    assert rows(desk.read(encoder(), "s", files)) == [[1, 4, 2]]


def test_a_record_without_text_is_left_out_aloud(desk):
    lines = '{"text": null, "source": null}\n{"text": null, "source": "bad"}\n{"text": "good film"}'
    found = desk.read(encoder(), "s", {"a.jsonl": lines, "tokenizer.json": TOKENIZER})
    assert rows(found) == IDS[:1] and "text is empty" in found.warnings[0]


def cutting(direction="Right", strategy="LongestFirst"):
    settings = {"direction": direction, "strategy": strategy, "max_length": 6, "stride": 0}
    return {"truncation": settings}


PADS_LEFT = {
    "strategy": "BatchLongest",
    "direction": "Left",
    "pad_id": 3,
    "pad_type_id": 0,
    "pad_token": "[PAD]",
}
LONG = {"text": "good bad film café good"}
PAIR = {"sentence1": "good bad", "sentence2": "film café good"}


@pytest.mark.parametrize(
    ("own", "config", "length", "record", "ids"),
    [
        (cutting("Left"), {}, "S", LONG, [1, 5, 6, 7, 4, 2]),
        (cutting("Left"), {}, 4, LONG, [1, 7, 4, 2]),
        (cutting(strategy="OnlySecond"), {}, "S", PAIR, [1, 4, 5, 2, 6, 2]),
        (cutting(strategy="OnlyFirst"), {}, 7, PAIR, [1, 4, 2, 6, 7, 4, 2]),
        ({}, {"truncation_side": "left", "model_max_length": 4}, "S", LONG, [1, 7, 4, 2]),
        ({}, {"model_max_length": 10**30}, "S", LONG, [1, 4, 5, 6, 7, 4, 2]),
        ({"padding": PADS_LEFT}, {}, 4, {"text": "good"}, [3, 1, 4, 2]),
        ({}, {"padding_side": "left", "pad_token": "[SEP]"}, 4, {"text": "good"}, [2, 1, 4, 2]),
    ],
)
def test_texts_are_cut_and_padded_as_the_tokenizer_says(desk, own, config, length, record, ids):
    files = {
        "a.jsonl": json.dumps(record),
        "tokenizer.json": json.dumps(json.loads(TOKENIZER) | own),
        "tokenizer_config.json": json.dumps(config),
    }
    assert rows(desk.read(encoder(f"[N, {length}]"), "s", files)) == [ids]
