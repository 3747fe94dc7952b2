"""A Loop that does not end is refused with that cause, and a slow model is not."""

import math

import numpy as np
import pytest

from fusewright import optimizer
from fusewright.optimizer.errors import InvalidModelError
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.graph.loops import loops_of
from fusewright.optimizer.runtimes import loop_watch
from fusewright.optimizer.runtimes.session import EndlessLoopError, Session
from tests.graphs import normal, parse_model

CONSTANTS = {"huge": 2**62, "many": 10**6, "few": 3, "yes": True, "no": False, "one": 1.0}
FOR_EVER = "c2 = Identity(c) v2 = Tanh(v)"
# It ends once halving has brought the sum to 1 or less, and doubling never does.
WHILE_LARGE = "v2 = Mul(v, factor) s = ReduceSum<keepdims = 0>(v2) c2 = Greater(s, one)"
ONES = {"x": np.ones((1, 4), np.float32)}


def loop(count, condition, body, result="y", start="x", name="spin", depth=""):
    """`depth` is added to the names in the body, which an inner Loop must not share."""
    i, c, v, c2, v2 = (each + depth for each in ("i", "c", "v", "c2", "v2"))
    signature = f"(int64 {i}, bool {c}, float[N,4] {v}) => (bool {c2}, float[N,4] {v2})"
    node = f"{result} = Loop({count}, {condition}, {start})<body = b {signature} {{{body}}}>"
    return f"[{name}] {node}" if name else node


def nested(outer, inner):
    body = "c2_ = Identity(c_) v2_ = Tanh(v_)"
    inside = loop(inner, "yes", body, "v2", "v", "inner", "_")
    return loop(outer, "yes", f"c2 = Identity(c) {inside}", name="outer")


def model_of(nodes, functions="", inputs="", **constants):
    graph = f"g (float[N,4] x {inputs}) => (float[N,4] y) {{ {nodes} }} {functions}"
    return parse_model(graph, domains={"local": 1}, **CONSTANTS, **constants)


IN_A_FUNCTION = f"""<domain: "local", opset_import: ["": 16]> f (x) => (y) {{
    t = Constant<value = bool {{1}}>() {loop('""', "t", FOR_EVER)} }}"""
# A sample's first feature is the factor.
BY_SAMPLE = f"factor = Slice(x, zero, first, first) {loop('huge', 'yes', WHILE_LARGE)}"


def by_sample():
    return model_of(BY_SAMPLE, zero=[0], first=[1])


@pytest.fixture
def impatient(monkeypatch):
    """A tenth of a second for an open Loop."""
    monkeypatch.setattr(loop_watch, "_LEAST_BUDGET_S", 4)
    token = loop_watch.TIME_BUDGET_S.set(0)
    yield {"time_budget_s": 1}
    loop_watch.TIME_BUDGET_S.reset(token)


@pytest.fixture
def samples(tmp_path):
    """The factor is 2 in the row 13 alone."""
    rows = np.random.default_rng(0).uniform(0.4, 0.6, (30, 4)).astype(np.float32)
    rows[13, 0] = 2
    np.savez(tmp_path / "samples.npz", x=rows)
    return tmp_path / "samples.npz"


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (model_of(loop("huge", "yes", FOR_EVER)), r"Loop 'spin' .* 4.6e\+18 rounds"),
        (model_of(loop('""', "yes", FOR_EVER, name="")), "computes 'y' .* no trip count"),
        (model_of(loop("huge", '""', "c2 = Identity(yes) v2 = Tanh(v)")), "Loop 'spin'"),
        (model_of(loop("huge", "yes", FOR_EVER), inputs=", int64 huge"), "Loop 'spin'"),
        (model_of(nested("few", "huge")), "Loop 'inner'"),
        (model_of(nested("many", "many")), r"Loop 'inner' .* 1.0e\+12 rounds"),
        (model_of("y = local.f(x)", IN_A_FUNCTION), "Loop 'spin'"),
        (
            model_of(f"{loop('huge', 'yes', FOR_EVER, 'k', 'w')} y = Add(x, k)", w=normal(1, 4)),
            "Loop 'spin'",
        ),
        (
            model_of(
                "s = ReduceSum<keepdims = 0>(x) go = Greater(s, one) y = Loop(huge, go, x)"
                "<body = b (int64 i, bool c, float[N,4] v) => (bool c, float[N,4] v) {}>"
            ),
            "Loop that computes 'y'",
        ),
    ],
    ids=[
        "huge",
        "uncounted",
        "true",
        "default",
        "inner",
        "product",
        "function",
        "constant",
        "idle",
    ],
)
def test_what_the_graph_shows_to_be_endless_is_never_run(model, cause, tmp_path, monkeypatch):
    monkeypatch.delattr(Session, "run")
    with pytest.raises(InvalidModelError, match=cause) as refusal:
        optimizer.optimize(save_model(model, tmp_path / "m.onnx"), tmp_path / "out")
    assert "never ends" in str(refusal.value)


def test_the_one_sample_on_which_it_does_not_end_is_named(samples, tmp_path, impatient):
    path = save_model(by_sample(), tmp_path / "m.onnx")
    with pytest.raises(InvalidModelError, match=r"not end on .*\b1[34]\b.* Loop 'spin' had not"):
        optimizer.optimize(path, tmp_path / "out", calibration=samples, options=impatient)


@pytest.mark.parametrize("endless", "AB")
def test_a_comparison_names_the_model_that_does_not_end(endless, samples, tmp_path, impatient):
    a, b = (
        save_model(by_sample() if role == endless else model_of("y = Tanh(x)"), tmp_path / role)
        for role in "AB"
    )
    with pytest.raises(InvalidModelError, match=f"^Model {endless}.*Loop 'spin' had not ended"):
        optimizer.compare(a, b, tmp_path / "out", evaluation=samples, options=impatient)


@pytest.mark.parametrize("method", [Session.run, Session.run_bare])
@pytest.mark.parametrize(
    "model",
    [
        model_of(loop("huge", "yes", WHILE_LARGE), factor=2.0),
        model_of(nested("few", "huge")),
        model_of("y = local.f(x)", IN_A_FUNCTION),
    ],
    ids=["condition", "nested", "function"],
)
def test_any_session_stops_such_a_run(model, method, tmp_path, impatient):
    with pytest.raises(EndlessLoopError, match=r"Loop '(spin|inner)' had not ended after 0.1 s"):
        method(Session(save_model(model, tmp_path / "m.onnx")), ONES)


@pytest.mark.parametrize(
    ("nodes", "rounds"),
    [
        (loop("few", "yes", FOR_EVER), [3]),
        (nested("few", "n"), [3, 21]),
        (f"s = Shape(x) k = Gather(s, at) m = Mul(k, few) {loop('m', 'yes', FOR_EVER)}", [12]),
        (f"m = Min(huge, n) {loop('m', 'yes', FOR_EVER)}", [7]),
        (loop('""', "no", FOR_EVER), [math.inf]),
    ],
)
def test_trip_counts_are_traced_to_constants_inputs_and_shapes(nodes, rounds):
    loops = loops_of(model_of(nodes, inputs=", int64 n", at=1))
    assert [each.most_rounds(ONES | {"n": np.array(7)}) for each in loops] == rounds
    assert not any(each.is_endless for each in loops)


@pytest.mark.parametrize("beside", ["k = Identity(x)", loop("huge", "yes", WHILE_LARGE, "k")])
def test_a_slow_model_runs_to_its_end(beside, tmp_path, impatient, monkeypatch):
    """Its 5,000 rounds outlast the patience many times, also beside a Loop that is open."""
    monkeypatch.setattr(loop_watch, "_LEAST_BUDGET_S", 0.8)
    counting = loop("count", "yes", "c2 = Identity(c) v2 = Add(v, one)", start="k", name="slow")
    model = model_of(f"{beside} {counting}", factor=0.5, count=5000)
    feed = {"x": np.zeros((50_000, 4), np.float32)}
    assert (Session(save_model(model, tmp_path / "m.onnx")).run(feed)["y"] == 5000).all()


def test_a_loop_that_its_condition_ends_is_optimized(tmp_path):
    path = save_model(model_of(loop("huge", "yes", WHILE_LARGE), factor=0.5), tmp_path / "m.onnx")
    assert optimizer.optimize(path, tmp_path / "out", options={"time_budget_s": 1}).gate.passed
