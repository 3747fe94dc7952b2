import numpy as np
import pytest

from tests.graphs import normal
from tests.optimizer.intake.support import (
    ROWS,
    labels_of,
    npy,
    npz,
    passing,
    stacked,
    tarred,
    zipped,
)

X = normal(12, 4)
PAIR = passing("float[N, 4] x", "float[N, 4] z")
ONE_INPUT = {
    "npy": npy(X),
    "unnamed": npz(X),
    "unnamed rows": npz(*X),
    "zip of npy": zipped({f"s{n}.npy": npy(row) for n, row in reversed(list(enumerate(X)))}),
    "tar of npy": tarred({f"d/{n}.npy": npy(row[None]) for n, row in enumerate(X)}, "gz"),
    "shards": {"a.npz": npz(x=X[:5]), "b.npz": npz(x=X[5:])},
    "npz in a zip": zipped({"samples.npz": npz(x=X)}),
}
TWO_INPUTS = {
    "npz each": zipped({f"{n}.npz": npz(x=row, z=-row) for n, row in enumerate(X)}),
    "folder each": zipped(
        {f"{n}/{k}.npy": npy(sign * X[n]) for n in range(12) for k, sign in (("x", 1), ("z", -1))}
    ),
    "folder per input": {
        f"{k}/{n}.npy": npy(sign * X[n]) for n in range(12) for k, sign in (("x", 1), ("z", -1))
    },
    "stacked in a folder": tarred({"d/x.npy": npy(X), "d/z.npy": npy(-X)}),
}


@pytest.mark.parametrize("form", ONE_INPUT)
def test_forms_for_one_input(desk, form):
    np.testing.assert_array_equal(stacked(desk.read(ROWS, "upload", ONE_INPUT[form])), X)


@pytest.mark.parametrize("form", TWO_INPUTS)
def test_forms_for_two_inputs(desk, form):
    found = desk.read(PAIR, "upload", TWO_INPUTS[form])
    np.testing.assert_array_equal(stacked(found), X)
    np.testing.assert_array_equal(stacked(found, "z"), -X)


def test_files_of_differing_sizes_stay_whole(desk):
    files = {f"{n}.npz": npz(x=X[:n], labels=n % 4) for n in (3, 5, 10)}
    found = desk.read(passing("float[?, 4] x"), "s.zip", zipped(files))
    assert [sample.load()["x"].shape for sample in found.samples] == [(3, 4), (5, 4), (10, 4)]
    assert labels_of(found) == [3, 1, 2]


def test_input_name_that_looks_like_a_path(desk):
    name = "/encoder/Add_output_0"
    found = desk.read(passing(f'float[N, 4] "{name}"'), "s.npz", npz(**{name: X}))
    np.testing.assert_array_equal(stacked(found, name), X)


@pytest.mark.parametrize(
    ("graph", "content", "words"),
    [
        (PAIR, npy(X), "one unnamed array"),
        (ROWS, zipped({"0.npy": npy(X), "../1.npy": npy(X)}), "points outside"),
        (ROWS, {"0.npy": npy(X), "1.npy": b"rubbish!"}, "'1.npy' in 'upload' is truncated"),
        (
            ROWS,
            {"0.npy": npy(X), "1.npy": npy(X[:, :3])},
            "'1.npy' in 'upload' has the wrong shape",
        ),
    ],
    ids=["unnamed", "outside", "damaged", "shape"],
)
def test_refusals(desk, graph, content, words):
    assert words in desk.refusal(desk.read, graph, "upload", content)
