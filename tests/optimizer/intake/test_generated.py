import numpy as np
import pytest

from fusewright.optimizer.intake.generated import feed_at_shapes, generate_samples
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal
from tests.optimizer.intake.support import ROWS, passing

TOKENS = passing("int64[batch, seq] ids", "int64[batch, seq] mask", "float[batch, 2] extra")


def feeds(source, count=4, seed=0, shapes=None):
    return [sample.load() for sample in generate_samples(source, count, seed, shapes)]


@pytest.mark.parametrize(
    "kind", ["float", "float16", "double", "int8", "uint8", "int32", "uint64", "bool", "string"]
)
@pytest.mark.parametrize("declared", ["[N, 16]", ""])
def test_every_type_varies_and_runs(desk, kind, declared):
    source = desk.source(passing(f"{kind}{declared} x"))
    arrays = [feed["x"] for feed in feeds(source, count=8)]
    assert {(array.dtype, array.shape) for array in arrays} == {
        (source.inputs[0].dtype, (1, 16) if declared else ())
    }
    assert len({str(array) for array in arrays}) > 1


def test_seed_decides_the_values(desk):
    source = desk.source(ROWS)
    first, again, other = (feeds(source, 1, seed)[0]["x"].tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_token_ids_cover_their_table_and_masks_hide_nothing(desk):
    graph = "g (int64[B, S] ids, int64[B, S] mask) => (float[B, S, 2] y) { y = Gather(table, ids) }"
    made = feeds(desk.source(graph, table=normal(7, 2)))
    assert set(np.concatenate([feed["ids"] for feed in made]).flat) == set(range(7))
    assert all(feed["mask"].all() and feed["mask"].shape == feed["ids"].shape for feed in made)


def test_strings_come_from_the_models_vocabulary(desk):
    graph = """g (string[8] x) => (int64[8] y) {
        y = ai.onnx.ml.LabelEncoder<keys_strings = ["red", "blue"], values_int64s = [0, 1]>(x) }"""
    made = feeds(desk.source(graph, domains={"ai.onnx.ml": 2}))
    assert {word for feed in made for word in feed["x"]} == {"red", "blue"}


@pytest.mark.parametrize(
    ("declared", "body", "weight", "shape"),
    [
        ("[N, 1, H, W]", "y = SpaceToDepth<blocksize = 32>(x)", (1,), (1, 1, 224, 224)),
        ("[N, 1, H, W]", "y = SpaceToDepth<blocksize = 64>(x)", (1,), (1, 1, 256, 256)),
        ("[?, ?, ?, ?]", "y = Conv(x, w)", (2, 3, 1, 1), (1, 3, 224, 224)),
        ("[?, ?, ?, 3]", "y = Mul(x, w)", (3,), (1, 224, 224, 3)),
        ("[N, F]", "y = MatMul(x, w)", (13, 2), (1, 13)),
        ("[]", "y = Conv(x, w)", (2, 5, 1, 1), (1, 5, 32, 32)),
    ],
)
def test_sizes_are_tried_until_one_runs(desk, declared, body, weight, shape):
    source = desk.source(f"g (float{declared} x) => (float[] y) {{ {body} }}", w=normal(*weight))
    assert feeds(source, count=1)[0]["x"].shape == shape


def test_values_with_finite_outputs_are_preferred(desk):
    source = desk.source(ROWS.replace("Relu", "Log"))
    assert all(np.isfinite(Session(source.path).run(feed)["y"]).all() for feed in feeds(source))


def test_model_that_takes_no_guess_asks_for_shapes(desk):
    graph = "g (float[N, F] x) => (float[37, 41] y) { y = Reshape(x, to) }"
    source = desk.source(graph, to=np.array([37, 41]))
    assert "Send samples, or give sizes" in desk.refusal(feeds, source)
    assert feeds(source, shapes={"x": [1, 37 * 41]})[0]["x"].shape == (1, 1517)


def test_given_shapes_carry_their_symbols(desk):
    (feed,) = feeds(desk.source(TOKENS), count=1, shapes={"ids": [3, 5]})
    assert [array.shape for array in feed.values()] == [(3, 5), (3, 5), (3, 2)]


def test_feed_is_tiled_and_cropped(desk):
    feed = {"ids": np.array([[1, 2, 3]]), "mask": np.array([[1, 1, 0]]), "extra": normal(1, 2)}
    source = desk.source(TOKENS)
    longer = feed_at_shapes(source, feed, {"ids": [2, 4]})
    assert longer["ids"].tolist() == [[1, 2, 3, 1]] * 2
    assert longer["mask"].tolist() == [[1, 1, 0, 1]] * 2
    assert longer["extra"].tolist() == feed["extra"].tolist() * 2
    assert feed_at_shapes(source, feed, {"mask": [1, 2]})["ids"].tolist() == [[1, 2]]


def test_unnamed_axes_follow_their_like(desk):
    source = desk.source(passing("float[unk__1, 4] x", "float[unk__2, ?] z"))
    resized = feed_at_shapes(source, {"x": normal(1, 4), "z": normal(1, 4)}, {"x": [8, 4]})
    assert resized["z"].shape == (8, 4)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"input": [1, 4, 4]}, "names 'input', but 'model.onnx' takes 'x' [N, 4, F]"),
        ({"x": [1, 5, 4]}, "expected [N, 4, F], found [1, 5, 4]"),
        ({"x": [4]}, "expected [N, 4, F], found [4]"),
        ({"x": [1, 4, 3]}, "does not run"),
    ],
)
def test_shapes_that_do_not_fit(desk, shapes, words):
    graph = "g (float[N, 4, F] x) => (float[N, 4, F] y) { y = MatMul(x, x) }"
    source = desk.source(graph)
    for refusal in (
        desk.refusal(feed_at_shapes, source, {"x": normal(1, 4, 4)}, shapes),
        desk.refusal(feeds, source, shapes=shapes),
    ):
        assert refusal.startswith("invalid_options") and words in refusal


def test_huge_shapes_are_refused_unbuilt(desk):
    refusal = desk.refusal(
        feed_at_shapes, desk.source(ROWS), {"x": normal(1, 4)}, {"x": [2**40, 4]}
    )
    assert refusal.startswith("limit_exceeded")
