import io
import tracemalloc

import numpy as np
import pytest

from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake import npy as npy_module
from fusewright.optimizer.intake.samples import read_samples
from tests.graphs import normal
from tests.optimizer.intake.support import ROWS, labels_of, npy, npz, passing, stacked, zipped

X = normal(6, 4)


@pytest.mark.parametrize(
    ("declared", "given", "run", "count"),
    [
        ("[N, 4]", (6, 4), (1, 4), 6),
        ("[N, 4]", (3, 2, 4), (2, 4), 3),
        ("[N, 4]", (4,), (1, 4), 1),
        ("[1, 4]", (6, 4), (1, 4), 6),
        ("[2, 4]", (6, 4), (2, 4), 3),
        ("[2, 4]", (6, 1, 4), (2, 4), 3),
        ("[?, ?]", (6, 4), (1, 4), 6),
        ("[N, 1]", (6,), (1, 1), 6),
        ("[N, 1, 3, 3]", (6, 3, 3), (1, 1, 3, 3), 6),
        ("[N, 3, 3, 1]", (6, 3, 3), (1, 3, 3, 1), 6),
        ("[4]", (6, 4), (4,), 6),
        ("[sequence, 4]", (6, 4), (6, 4), 1),
        ("", (6,), (), 6),
        ("", (), (), 1),
        ("[]", (6, 4), (1, 4), 6),
    ],
)
def test_rank_decides_the_stacking(desk, declared, given, run, count):
    array = normal(*given)
    samples = desk.read(passing(f"float{declared} x"), "s.npz", npz(x=array)).samples
    loaded = np.stack([sample.load()["x"] for sample in samples])
    np.testing.assert_array_equal(loaded, np.reshape(array, (count, *run)), strict=True)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("block_bytes", [16, 100, 2**20])
@pytest.mark.parametrize(("declared", "axis"), [("[batch, 5, 2]", 0), ("[7, batch, 2]", 1)])
def test_any_memory_order_and_batch_axis(desk, monkeypatch, order, block_bytes, declared, axis):
    monkeypatch.setattr(npy_module, "_BLOCK_BYTES", block_bytes)
    array = normal(7, 5, 2)
    content = npz(x=np.asarray(array, ">f8", order), save=np.savez_compressed)
    samples = desk.read(passing(f"float{declared} x"), "s.npz", content).samples
    assert len(samples) == array.shape[axis]
    loaded = np.concatenate([sample.load()["x"] for sample in samples], axis)
    np.testing.assert_array_equal(loaded, array, strict=True)


def test_unknown_shape_takes_the_stacking_that_runs(desk):
    graph = "g (float[] x) => (float[] y) { y = Conv(x, w) }"
    source = desk.source(graph, w=normal(2, 3, 1, 1))
    for shape in [(5, 3, 4, 4), (5, 1, 3, 4, 4)]:
        samples = desk.read(source, "s.npz", npz(x=normal(*shape))).samples
        assert [sample.load()["x"].shape for sample in samples] == [(1, 3, 4, 4)] * 5


def test_dynamic_axis_that_is_no_batch(desk):
    source = desk.source("g (float[K] x) => (float y) { y = MatMul(x, w) }", w=normal(6))
    (sample,) = desk.read(source, "s.npz", npz(x=normal(6))).samples
    assert sample.load()["x"].shape == (6,)


def test_scalar_given_once_serves_every_sample(desk):
    found = desk.read(passing("float[N, 4] x", "int64 rate"), "s.npz", npz(x=X, rate=16000))
    assert [sample.load()["rate"].tolist() for sample in found.samples] == [16000] * 6
    assert "'rate' is given once" in found.warnings[0]


def test_labels_follow_their_rows_and_a_remainder_is_reported(desk):
    content = npz(x=X[:5], labels=[0, 1, 2, 3, 0], notes=np.array([{}]))
    found = desk.read(passing("float[2, 4] x"), "s.npz", content)
    assert [sample.labels.tolist() for sample in found.samples] == [[0, 1], [2, 3]]
    assert "ignored 'notes'" in found.warnings[0] and "last 1 rows" in found.warnings[1]


def test_labels_beyond_the_models_classes_are_not_used(desk):
    found = desk.read(ROWS, "s.npz", npz(x=X, labels=[1, 2, 3, 4, 1, 2]))
    assert labels_of(found) is None and "go up to 4" in found.warnings[0]


def test_input_called_labels_is_an_input(desk):
    found = desk.read(passing("float[N] labels"), "s.npz", npz(labels=[0.5, 1.5]))
    assert stacked(found, "labels").tolist() == [0.5, 1.5] and labels_of(found) is None


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("float16", [1.5, -np.inf], [1.5, -np.inf]),
        ("float", np.array([0, 255], np.uint8), [0, 255]),
        ("int32", [1.0, -2.0], [1, -2]),
        ("int64", [2**62 + 1, 0], [2**62 + 1, 0]),
        ("bool", [1, 0], [True, False]),
        ("string", ["é", ""], ["é", ""]),
        ("string", ["é".encode(), b"b"], ["é", "b"]),
    ],
)
def test_values_are_converted_without_loss(desk, kind, given, expected):
    source = desk.source(passing(f"{kind}[N] x"))
    loaded = stacked(desk.read(source, "s.npz", npz(x=given)))
    assert loaded.tolist() == expected and loaded.dtype == source.inputs[0].dtype


@pytest.mark.parametrize(
    ("inputs", "arrays", "words"),
    [
        (["float[N, 4] x"], {"input": X}, "expected 'x' [N, 4], found 'input'"),
        (["float[N, 5] x"], {"x": X}, "expected [N, 5], found [6, 4]"),
        (["float[N, 3, 5, 5] x"], {"x": normal(2, 5, 5, 3)}, "transpose(0, 3, 1, 2)"),
        (["float[8, 4] x"], {"x": X}, "expected [8, 4], found [6, 4]"),
        (["float[8, 4] x"], {"x": X[:, None]}, "at least 8 rows, found 6"),
        (["float[N, 4] x"], {"x": X[:0]}, "no samples"),
        (["float[N, 4] x", "float[N, 4] z"], {"x": X, "z": X[:1]}, "6 for 'x', 1 for 'z'"),
        (["float[N, 4] x", "float[N, 4] z"], {"x": X, "z": X[:5]}, "6 for 'x', 5 for 'z'"),
        (["float[N] x"], {"x": [0, 1, np.nan]}, "sample 2: input 'x' holds NaN"),
        (["float[N] x"], {"x": [np.inf]}, "holds inf"),
        (["float16[N] x"], {"x": [1e6]}, "float16, which cannot hold"),
        (["int64[N] x"], {"x": [0.5]}, "holds 0.5"),
        (["uint8[N] x"], {"x": [-1]}, "holds -1"),
        (["float[N] x"], {"x": ["a"]}, "expected float32, found strings"),
        (["float[N] x"], {"x": np.array([{}])}, "pickled"),
        (["float[N, 4] x"], {"x": X, "labels": [0, 1]}, "labels: expected 6, found shape [2]"),
        (["float[N] x"], {"x": [1], "labels": [0.5]}, "class indices"),
    ],
)
def test_refusals_name_the_cause(desk, inputs, arrays, words):
    refusal = desk.refusal(desk.read, passing(*inputs), "mine.npz", npz(**arrays))
    assert refusal.startswith("invalid_samples") and "'mine.npz'" in refusal and words in refusal


@pytest.mark.parametrize("position", [0, 17])
def test_token_out_of_range_is_found_in_any_sample(desk, position):
    graph = "g (int64[N, 3] x) => (float[N, 3, 2] y) { y = Gather(table, x) }"
    ids = np.ones((20, 3), np.int64)
    ids[position, 1] = 99
    refusal = desk.refusal(desk.read, desk.source(graph, table=normal(9, 2)), "s.npz", npz(x=ids))
    assert f"'s.npz', sample {position}" in refusal and "idx=99" in refusal


def test_header_that_promises_more_than_the_file_holds(desk):
    stream = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": (2**36, 4)}
    np.lib.format.write_array_header_1_0(stream, header)
    assert "truncated" in desk.refusal(desk.read, ROWS, "s.npy", stream.getvalue())


@pytest.mark.parametrize("limit", ["SAMPLES", "SAMPLE_SIZE", "SAMPLES_SIZE"])
def test_limits(desk, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, limits.Limit(5, "units", ""))
    assert desk.refusal(desk.read, ROWS, "s.npy", npy(X)).startswith("limit_exceeded")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (b"hello", "is text, no .npz file"),
        (b"\x80\x04}.", "pickle"),
        (zipped({"xl/workbook.xml": "x"}), "Save the table as CSV"),
        (zipped({"a.npy": "version https://git-lfs", "b.txt": "1"}), "git lfs pull"),
        (zipped({"a.bin": b"\0\1", "b.bin": b"\0\2"}), "holds no samples, only 'a.bin'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_holds_no_samples_is_named(desk, content, words):
    assert words in desk.refusal(desk.read, ROWS, "s.npz", content)


@pytest.mark.parametrize(("name", "words"), [("s", "does not exist"), ("s" * 300, "too long")])
def test_a_path_that_leads_nowhere_is_bad_input(desk, name, words):
    arguments = (desk.folder / name, desk.source(ROWS), None, desk.scratch)
    assert words in desk.refusal(read_samples, *arguments)


def test_loading_needs_neither_the_upload_nor_memory_for_all(desk, monkeypatch):
    monkeypatch.setattr(npy_module, "_BLOCK_BYTES", 2**17)
    array = normal(200, 2**13)
    source, path = desk.source(passing("float[N, F] x")), desk.write("s.npz", npz(x=array))
    tracemalloc.start()
    found = read_samples(path, source, None, desk.scratch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    path.unlink()
    assert peak < array.nbytes / 4
    found.samples[0].load()["x"][:] = 0
    np.testing.assert_array_equal(stacked(found), array)
