import numpy as np
import pytest

from fusewright.optimizer.workload.states import InputUse, study_inputs
from tests.graphs import normal, parse_model
from tests.optimizer.measure.evaluating import evaluator_of, fidelity_of, source_and_samples

ZEROS, FRAMES = np.zeros((1, 8), np.float32), normal(40, 1, 8)


def cell(state="h", result="g", keep=0.5, drift=0.0):
    graph = f"""g (float[1, 8] x, float[1, 8] {state}) => (float[1, 8] y, float[1, 8] {result}) {{
        kept = Mul({state}, keep)  moved = Add(kept, drift)  {result} = Add(moved, x)  y = Neg(x)
    }}"""
    return parse_model(graph, keep=keep, drift=drift)


def use_of(model, folder, **columns):
    feeds = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return study_inputs(*source_and_samples(model, feeds, folder))


@pytest.mark.parametrize(
    "states",
    [[ZEROS] * 40, [ZEROS + 1] * 40, [normal(1, 8)] * 40, [ZEROS + 1, *[ZEROS] * 39]],
    ids=["zeros", "ones", "a learnt start", "all but one"],
)
def test_a_state_that_never_varies_is_found_whatever_its_name(tmp_path, states):
    assert use_of(cell("a", "b"), tmp_path, x=FRAMES, a=states) == InputUse({"b": "a"}, ["a"], [])


def test_a_recorded_state_is_found_by_its_values(tmp_path):
    states = [ZEROS]
    for frame in FRAMES[:-1]:
        states.append(0.5 * states[-1] + frame)
    assert use_of(cell("a", "b"), tmp_path, x=FRAMES, a=states) == InputUse({"b": "a"})


@pytest.mark.parametrize(
    ("state", "result", "is_state"),
    [
        ("h", "h_next", True),
        ("h0", "hn", True),
        ("state", "stateN", True),
        ("r1i", "r1o", True),
        ("in_cache_0", "out_cache_0", True),
        ("past_key_values_0_key", "present_0_key", True),
        ("image", "output_image", False),
        ("hidden_states", "hidden_states_out", False),
        ("right", "disparity", False),
    ],
)
def test_a_state_of_other_origin_is_found_by_its_name(tmp_path, state, result, is_state):
    use = use_of(cell(state, result), tmp_path, **{"x": FRAMES, state: normal(40, 1, 8, seed=1)})
    assert use == InputUse({result: state} if is_state else {})


@pytest.mark.parametrize(
    ("declared", "value", "is_setting"),
    [
        ("int64", np.array(16000), True),
        ("int64[1, 8]", np.zeros((1, 8), np.int64), True),
        ("float[1]", np.zeros(1, np.float32), True),
        ("float[1, 16]", normal(1, 16), True),
        ("float[1, 16]", np.zeros((1, 16), np.float32), False),
    ],
    ids=["sample rate", "token types", "temperature", "speaker", "blank hint"],
)
def test_a_setting_is_told_from_a_placeholder(tmp_path, declared, value, is_setting):
    model = parse_model(f"""g (float[1, 8] x, {declared} k) => (float[1, 8] y) {{
        f = Cast<to = 1>(k)  m = ReduceMean<keepdims = 0>(f)  y = Add(x, m)
    }}""")
    use = use_of(model, tmp_path, x=FRAMES, k=[value] * 40)
    assert use == (InputUse(settings=["k"]) if is_setting else InputUse(placeholders=["k"]))


def test_an_error_that_piles_up_in_a_stream_counts(tmp_path):
    feeds = [{"x": frame, "h": ZEROS} for frame in FRAMES]
    fidelity = fidelity_of(cell(keep=1.0, drift=0.05), cell(keep=1.0), feeds, tmp_path)
    alone, streamed = fidelity.sqnr_db_by_use.values()
    assert alone == pytest.approx(26, abs=1)
    assert fidelity.metrics["sqnr_db"].value == streamed < 10
    assert fidelity.samples == fidelity.metrics["sqnr_db"].samples == 40


@pytest.mark.parametrize(("keep", "keeps_errors"), [(0.9, False), (1.0, True)])
def test_a_state_that_never_forgets_is_noticed(tmp_path, keep, keeps_errors):
    feeds = [{"x": frame, "h": ZEROS} for frame in FRAMES]
    assert evaluator_of(cell(keep=keep), feeds, tmp_path).keeps_errors == keeps_errors


@pytest.mark.parametrize(
    ("kind", "name", "result", "value", "is_state"),
    [
        ("float", "a", "b", np.float32([0]), True),
        ("int64", "step", "step_out", np.int64([0]), True),
        ("float", "temperature", "score", np.float32([0.7]), False),
        ("int64", "lengths", "output_lengths", np.int64([8]), False),
        ("int64", "speaker", "label", np.int64([0]), False),
    ],
)
def test_a_single_number_that_starts_at_zero_can_be_a_state(
    tmp_path, kind, name, result, value, is_state
):
    graph = f"""g (float[1, 8] x, {kind}[1] {name}) => (float[1, 8] y, {kind}[1] {result}) {{
        {result} = Add({name}, one)  f = Cast<to = 1>({result})  y = Mul(x, f)
    }}"""
    model = parse_model(graph, one=np.ones_like(value))
    use = use_of(model, tmp_path, **{"x": FRAMES, name: [value] * 40})
    assert use == (InputUse({result: name}, [name]) if is_state else InputUse(settings=[name]))
