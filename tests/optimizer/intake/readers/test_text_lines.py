import pytest

from tests.optimizer.intake.support import TOKENIZER, labels_of, passing, proto_of, stacked, zipped

IDS = [[1, 4, 6, 2], [1, 5, 7, 0, 6, 2]]


def encoder(shape="[N, S]"):
    names = ("attention_mask", "input_ids", "token_type_ids", "position_ids")
    return passing(*(f"int32{shape} {name}" for name in names))


def rows(found, name="input_ids"):
    return [row for sample in found.samples for row in sample.load()[name].tolist()]


@pytest.mark.parametrize(
    ("name", "text", "labels"),
    [
        ("a.txt", "good film\r\n\r\nbad café, film", None),
        ("a.txt", "good film\nbad café, film".encode("cp1252"), None),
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


def test_table_of_token_ids_is_no_text(desk):
    found = desk.read(passing("int64[N, S] input_ids"), "a.csv", "a,b,c\n1,4,2\n1,5,2\n")
    assert rows(found) == [[1, 4, 2], [1, 5, 2]]


@pytest.mark.parametrize(
    ("graph", "files", "words"),
    [
        (encoder(), {"a.txt": "good film"}, "with its tokenizer.json"),
        (encoder(), {"a.txt": "good", "tokenizer.json": "{}"}, "not a usable tokenizer"),
        (encoder(), {"a.csv": "a,b\ngood,bad\n", "tokenizer.json": TOKENIZER}, "which field"),
        (passing("float[N, 4] x"), {"a.txt": "good", "tokenizer.json": TOKENIZER}, "cannot feed"),
    ],
    ids=["none", "broken", "unclear", "not a language model"],
)
def test_refusals(desk, graph, files, words):
    assert words in desk.refusal(desk.read, graph, "s", files)
