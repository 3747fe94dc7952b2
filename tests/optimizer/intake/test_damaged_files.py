"""Whatever happens to a file, it is refused cleanly or read; and with a checksum, read rightly."""

import json

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusewright.optimizer.errors import BadInputError
from fusewright.optimizer.options import Preprocess
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal
from tests.optimizer.intake.support import (
    TOKENIZER,
    Desk,
    npy,
    npz,
    passing,
    picture,
    proto_of,
    stacked,
    tarred,
    zipped,
)

X = normal(3, 4)
ROWS, IMAGES = passing("float[N, 4] x"), passing("uint8[N, 4, 4, 3] x")
TOKENS = passing("int64[N, S] input_ids")
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
TENSOR = onnx.numpy_helper.from_array(X, "x").SerializeToString()
MODEL = proto_of(ROWS.replace("Identity(x)", "Add(x, w)"), w=X[0]).SerializeToString()
ARRAYS = {f"{n}.npy": npy(row) for n, row in enumerate(X)}

CHECKSUMMED = {
    "a.npz": npz(x=X, labels=[0, 1, 2]),
    "compressed.npz": npz(x=X, save=np.savez_compressed),
    "a.zip": zipped({"a.npz": npz(x=X), "README": "hello"}),
    **{f"a.tar.{kind}": tarred(ARRAYS, kind) for kind in ("gz", "bz2", "xz")},
}
PLAIN = {
    "a.npy": npy(X),
    "a.tar": tarred(ARRAYS)[:3584],
    "input_0.pb": TENSOR,
    "a.json": json.dumps({"x": X.round().tolist(), "labels": [0, 1, 2]}, indent=1).encode(),
    "a.jsonl": b'{"x": [1, 2, 3, 4], "label": 0}\n{"x": [[5, 6, 7, 8]], "label": 1}\n',
    "a.csv": b'Title\n,a,b,c,d,label\n0,1,"2.5",3,4,0\n1,5,6,7e1,8,1\n',
    "a.tsv": "a\tb\tc\td\n1,5\t2\t3\t4\n".encode("utf-16"),
    **{
        f"a.{kind}": picture(PIXELS, kind) for kind in ("png", "jpeg", "tiff", "bmp", "gif", "webp")
    },
}
MODELS = {"m.onnx": MODEL, "m.zip": zipped({"m": MODEL}), "m.tgz": tarred({"m": MODEL}, "gz")}

# Where (as a share of the length), how many bytes go, and what takes their place.
_edits = st.tuples(
    st.integers(0, 9999),
    st.sampled_from([None, None, None, 0, 1, 7, 10**6]),
    st.binary(max_size=3) | st.text('0123456789-.,;"[]{}\n\t', max_size=3).map(str.encode),
)
damage = given(edits=st.lists(_edits, min_size=1, max_size=3))
seeded = settings(max_examples=40, derandomize=True, database=None, deadline=None)


def damaged(content, edits):
    for place, removed, inserted in edits:
        start = len(content) * place // 10_000
        end = start + (len(inserted) if removed is None else removed)
        content = content[:start] + inserted + content[end:]
    return content


@pytest.fixture(scope="module")
def shared_desk(tmp_path_factory):
    return Desk(tmp_path_factory.mktemp("damaged"))


@pytest.fixture(scope="module")
def sources(shared_desk):
    return {graph: shared_desk.source(graph) for graph in (ROWS, IMAGES, TOKENS)}


def attempt(desk, action, *arguments):
    """The result, or None after a refusal that shows none of our paths."""
    try:
        return action(*arguments)
    except BadInputError as error:
        assert str(desk.folder) not in str(error)
        assert str(error).encode()
        return None


@pytest.mark.parametrize("name", CHECKSUMMED)
@seeded
@damage
def test_checksummed_samples_are_refused_or_right(shared_desk, sources, name, edits):
    content = damaged(CHECKSUMMED[name], edits)
    found = attempt(shared_desk, shared_desk.read, sources[ROWS], name, content)
    if found or content == CHECKSUMMED[name]:
        np.testing.assert_array_equal(stacked(found), X)


@pytest.mark.parametrize("name", PLAIN)
@seeded
@damage
def test_plain_samples_are_refused_or_fit_the_model(shared_desk, sources, name, edits):
    is_image = name.endswith(("png", "jpeg", "tiff", "bmp", "gif", "webp"))
    source, option = (sources[IMAGES], Preprocess()) if is_image else (sources[ROWS], None)
    content = damaged(PLAIN[name], edits)
    found = attempt(shared_desk, shared_desk.read, source, name, content, option)
    if found or content == PLAIN[name]:
        array, (spec,) = stacked(found), source.inputs
        assert (array.dtype, array.shape[1:]) == (spec.dtype, spec.shape[1:])
        assert not np.isnan(array).any()


@pytest.mark.parametrize("name", MODELS)
@seeded
@damage
def test_models_are_refused_or_whole(shared_desk, name, edits):
    content = damaged(MODELS[name], edits)
    source = attempt(shared_desk, shared_desk.load, content, name)
    if source or content == MODELS[name]:
        assert source.path.read_bytes() == (content if name == "m.onnx" else MODEL)


COMPANIONS = {
    "tokenizer.json": (TOKENS, TOKENIZER, {"a.txt": "good film\nbad"}),
    "a.tsv": (TOKENS, "sentence\tlabel\ngood film\t1\nbad\t0\n", {"tokenizer.json": TOKENIZER}),
    "labels.csv": (IMAGES, "file,label\na.png,1\n", {"a.png": PLAIN["a.png"]}),
    "labels.json": (IMAGES, '{"a.png": 1}', {"a.png": PLAIN["a.png"]}),
}


@pytest.mark.parametrize("name", COMPANIONS)
@seeded
@damage
def test_one_damaged_file_in_a_folder(shared_desk, sources, name, edits):
    graph, text, others = COMPANIONS[name]
    files = others | {name: damaged(text.encode(), edits)}
    found = attempt(shared_desk, shared_desk.read, sources[graph], "folder", files)
    if found or files[name] == text.encode():
        assert Session(sources[graph].path).run(found.samples[-1].load())["y0"].size


def test_every_truncation_of_a_model_is_refused(shared_desk):
    for length in range(len(MODEL)):
        assert shared_desk.refusal(shared_desk.load, MODEL[:length]).startswith("invalid_model")
