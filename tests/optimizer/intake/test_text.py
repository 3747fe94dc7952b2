import pytest

from fusewright.optimizer.intake import limits, samples
from tests.optimizer.intake.support import ROWS, TOKENIZER, passing, stacked

STRINGS = passing("string[N] x")
WESTERN = [
    "été",
    "führen.",
    "não\nações",
    "käyttöön",
    "£5 is ½ of it",
    "5 €",
    "µm °C",
    "it\u2019s \u201cgood\u201d…",
    "plain words\n" * 200 + "café\n" + "plain words\n" * 200 + "end",
]
ANY = [
    *WESTERN,
    "Привет мир",
    "A4\xd74",
    "aБcДeЖ",
    "x\u200by\u202f1",
    "😀 ™®©",
    "# coding: cp1252\né",
]


def read(desk, text, encoding):
    found = desk.read(STRINGS, "a.txt", f"{text}\n".encode(encoding))
    assert stacked(found).tolist() == text.split("\n")
    return " ".join(found.warnings)


@pytest.mark.parametrize("text", ANY, ids=range(len(ANY)))
def test_unicode_is_never_taken_for_anything_else(desk, text):
    assert not read(desk, text, "utf-8") and not read(desk, text, "utf-8-sig")
    assert "as UTF-16" in read(desk, text, "utf-16") and "as UTF-32" in read(desk, text, "utf-32")


@pytest.mark.parametrize(
    ("text", "encoding", "name"),
    [
        *((text, "cp1252", "Windows-1252") for text in WESTERN),
        ("Доброе утро\nДлинный сюжет", "cp1251", "Windows-1251"),
        ("Καλημέρα σας, ήταν πολύ καλή ταινία", "cp1253", "Windows-1253"),
        ("ストーリーが長い。\nとても良い映画でした。", "cp932", "SHIFT-JISX0213"),
        ("这是一部很好的电影。\n故事太长了。", "gbk", "GB18030"),
        ("這是一部很好的電影。\n故事太長了。", "big5", "Windows-950"),
        ("정말 좋은 영화입니다.\n이야기가 너무 길어요.", "euc_kr", "Windows-949"),
        ("good film\nbad film", "utf-16-le", "UTF-16"),
        ("good film\nbad café", "utf-16-le", "UTF-16"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_other_encodings_are_read_and_named(desk, text, encoding, name):
    assert f"as {name}." in read(desk, text, encoding)


def test_bytes_that_fit_no_encoding_are_refused(desk):
    content = b"good \x81\xff\x98 films\n"
    assert "Save it as UTF-8" in desk.refusal(desk.read, STRINGS, "a.txt", content)


@pytest.mark.parametrize(
    ("graph", "name", "text"),
    [
        (ROWS, "jsonl", '{"x": [1, 2, 3, 4]}\n' * 2),
        (ROWS, "json", str([{"x": [1, 2, 3, 4]}] * 4).replace("'", '"')),
        (ROWS, "csv", "1,2,3,4\n" * 2),
        (STRINGS, "txt", "good film\n" * 2),
        (passing("int64[N, S] input_ids"), "jsonl", '{"text": "good"}\n' * 2),
        (passing("int64[N, S] input_ids"), "csv", "text\ngood\nbad\n"),
    ],
    ids=["lines", "document", "table", "strings", "lines of text", "table of text"],
)
def test_too_many_rows_are_refused_before_any_is_decoded(desk, monkeypatch, graph, name, text):
    monkeypatch.setattr(limits, "SAMPLES", limits.Limit(3, "samples", ""))
    monkeypatch.delattr(samples, "spool")
    files = {f"a.{name}": text, f"b.{name}": text}
    files |= {"tokenizer.json": TOKENIZER} if "input_ids" in graph else {}
    assert "over the limit of 3 samples" in desk.refusal(desk.read, graph, "s", files)
