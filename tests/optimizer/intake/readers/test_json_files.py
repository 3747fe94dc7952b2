import json

import pytest

from fusewright.optimizer.intake import limits
from tests.optimizer.intake.support import ROWS, labels_of, passing, stacked, zipped

X = [[1, 2.5, 3, 4], [5, 6, -7, 8]]
RECORDS = [{"x": row, "labels": n} for n, row in enumerate(X)]
LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)
LABELLED = {
    "stacked": json.dumps({"x": X, "labels": [0, 1]}),
    "records": json.dumps(RECORDS, indent=2),
    "lines": LINES,
    "windows lines": f"\ufeff\n{LINES}\n".replace("\n", "\r\n"),
    "utf-16": LINES.encode("utf-16"),
    "documents in a row": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "label": LINES.replace("labels", "label"),
    "wrapped": json.dumps({"instances": RECORDS}),
    "wrapped beside labels": json.dumps({"data": X, "labels": [0, 1]}),
    "file each": zipped({f"{n}.json": json.dumps(record) for n, record in enumerate(RECORDS)}),
}


@pytest.mark.parametrize("form", LABELLED)
def test_labelled_forms(desk, form):
    found = desk.read(ROWS, "upload", LABELLED[form])
    assert stacked(found).tolist() == X and labels_of(found) == [0, 1]


@pytest.mark.parametrize(
    "text", [json.dumps(X), f"{X[0]}\n{X[1]}", json.dumps([list(map(str, row)) for row in X])]
)
def test_bare_arrays(desk, text):
    assert stacked(desk.read(ROWS, "upload", text)).tolist() == X


def test_records_of_scalars_feed_one_input_per_column(desk):
    graph = passing("int64[N, 1] age", "string[N, 1] city")
    found = desk.read(graph, "s.jsonl", '{"age": 3, "city": "Oslo"}\n{"city": "Rome", "age": 4}')
    assert stacked(found, "age").tolist() == [[3], [4]]
    assert stacked(found, "city").tolist() == [["Oslo"], ["Rome"]]


def test_labels_beside_records_are_not_left_out_in_silence(desk):
    document = {"data": [{"x": row} for row in X], "labels": [0, 1]}
    found = desk.read(ROWS, "s.json", json.dumps(document))
    assert labels_of(found) is None and "ignored the labels beside 'data'" in found.warnings[0]


def test_unpadded_token_ids(desk):
    found = desk.read(passing("int64[N, S] input_ids"), "s.json", '{"input_ids": [[1, 2], [3]]}')
    assert [s.load()["input_ids"].tolist() for s in found.samples] == [[[1, 2]], [[3]]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (LINES + '{"x": [1, 2,\n', "not valid JSON: Expecting value on line 3"),
        ("// note\n[1, 2, 3, 4]", "not valid JSON"),
        ('{"x": [1, 2, null, 4]}', "NaN"),
        ('{"x": [1, 2, NaN, 4]}', "NaN"),
        ('{"x": [1, 2, "n/a", 4]}', "must hold numbers"),
        ('{"x": [1, 2, [3], 4]}', "not a regular array"),
        ('{"x": [1, 2, 3, 4], "x": [1, 2, 3, 5]}', "repeats a key"),
        ('{"y": [1, 2, 3, 4]}', "expected 'x' [N, 4], found 'y'"),
        ("[]", "no samples"),
        ("[" * 100_000, "levels of nesting"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(desk, text, words):
    assert words in desk.refusal(desk.read, ROWS, "s.json", text)


@pytest.mark.parametrize(("limit", "indent"), [("JSON_DOCUMENT", 1), ("LINE", None)])
def test_size_limits(desk, monkeypatch, limit, indent):
    monkeypatch.setattr(limits, limit, limits.Limit(20, "units", ""))
    refusal = desk.refusal(desk.read, ROWS, "s.json", json.dumps(X, indent=indent))
    assert refusal.startswith("limit_exceeded")


def test_null_for_a_string_is_called_missing(desk):
    graph = passing("string[N] x")
    assert "'x' holds null" in desk.refusal(desk.read, graph, "a.json", '{"x": ["a", null]}')
