"""LSTMs and GRUs on the native kernels."""

import numpy as np
import pytest

from fusewright.optimizer.native.build import build_native
from fusewright.optimizer.native.lower import lower
from fusewright.optimizer.quantization.plan import DYNAMIC, WEIGHTS, Kernel
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.search.native_forms import for_native_kernels
from tests.graphs import normal, op_types, parse_model, run_model
from tests.optimizer.native.models import run_kernels
from tests.optimizer.quantization.calibrated import Calibrated

STEPS, DEPTH = 6, 5
CELLS = [("LSTM", ""), ("GRU", ""), ("GRU", ", linear_before_reset=1")]


def recurrent(op, more="", hidden=17, direction="forward", is_full=False, opset=17):
    """With stored weights. A full one has a bias, lengths, first states and every output."""
    count, gates = 1 + (direction == "bidirectional"), 3 + (op == "LSTM")
    states = ["h", "c"][: gates - 2]
    shape = f"float[{count},N,{hidden}]"
    inputs = ["int32[N] lengths", *(f"{shape} {name}" for name in states)] if is_full else []
    outputs = {"y": f"float[T,{count},N,{hidden}]"} if is_full else {}
    outputs |= {f"last_{name}": shape for name in (states if is_full else "h")}
    rest = ", ".join(["", "b", "lengths", *states]) if is_full else ""
    constants = {"b": normal(count, 2 * gates * hidden)} if is_full else {}
    for name, depth in (("w", DEPTH), ("r", hidden)):
        levels = normal(count, gates * hidden, depth, seed=depth, scale=50)
        constants[f"{name}_levels"] = levels.clip(-127, 127).astype(np.int8)
        constants[f"{name}_scales"] = (2 + normal(count, gates * hidden, 1)) / np.float32(500)
    model = parse_model(
        f"""g ({", ".join([f"float[T,N,{DEPTH}] x", *inputs])})
            => ({", ".join(f"{kind} {name}" for name, kind in outputs.items())}) {{
            w_wide = Cast<to=1>(w_levels)  w = Mul(w_wide, w_scales)
            r_wide = Cast<to=1>(r_levels)  r = Mul(r_wide, r_scales)
            {", ".join(outputs if is_full else ["unused", *outputs])} =
                {op}<hidden_size={hidden}, direction="{direction}"{more}>(x, w, r{rest})
        }}""",
        opset=opset,
        **constants,
    )
    model.graph[-1].name = "cell"
    if not is_full:
        model.graph[-1].outputs[0].name = ""
    feed = {"x": normal(STEPS, 4, DEPTH)}
    if is_full:
        feed |= {name: normal(count, 4, hidden, seed=ord(name)) for name in states}
        feed["lengths"] = np.array([STEPS, 0, 1, 4], np.int32)
    return model, feed


@pytest.mark.parametrize(("op", "more"), CELLS)
@pytest.mark.parametrize(
    ("hidden", "direction", "is_full"),
    [
        (1, "forward", True),
        (17, "reverse", True),
        (64, "bidirectional", True),
        (21, "bidirectional", False),
    ],
)
def test_it_answers_as_the_float_op(
    instruction_set, op, more, hidden, direction, is_full, tmp_path
):
    model, feed = recurrent(op, more, hidden, direction, is_full)
    lowered, expected = lower(model).model, run_model(model, feed, tmp_path)

    assert op_types(lowered) == [f"Int8{op.title()}ToFloat"]
    for got in (run_kernels(lowered, feed, tmp_path), run_model(lowered, feed, tmp_path)):
        for name, wanted in expected.items():
            np.testing.assert_allclose(got[name], wanted, atol=1e-3, strict=True)


@pytest.mark.parametrize("op", ["LSTM", "GRU"])
def test_a_job_verifies_it(op, tmp_path):
    model, feed = recurrent(op, is_full=True)
    [check] = build_native(model, [feed], tmp_path, threads=2).verification.layers
    assert (check.op, check.passed) == (op, True)


@pytest.mark.parametrize("more", [", clip=2.0", ', activations=["Relu", "Tanh"]'])
def test_an_unusual_cell_is_declined(more):
    [declined] = lower(recurrent("GRU", more)[0]).declined
    assert "a clip, or activations of its own" in declined.reason


def test_a_length_past_the_last_step_is_refused(tmp_path):
    model, feed = recurrent("LSTM", is_full=True)
    feed["lengths"][0] += 1
    with pytest.raises(RuntimeRefusalError, match="a length from 0 to the number of steps"):
        run_kernels(lower(model).model, feed, tmp_path)


def test_a_dynamic_layer_is_written_for_the_kernel_unless_it_stays_with_the_runtime(tmp_path):
    model = parse_model(
        "g (float[4,1,8] x) => (float[4,1,1,8] y) { y = GRU<hidden_size=8>(x, w, r) }",
        w=normal(1, 24, 8),
        r=normal(1, 24, 8, seed=1),
    )
    net = Calibrated(model, tmp_path)
    plan, [name] = net.plan({"y": DYNAMIC}), net.quantizer.layers
    assert for_native_kernels(plan, net.quantizer).layers[name] == WEIGHTS
    left = plan.with_kernels({name: Kernel.RUNTIME})
    assert for_native_kernels(left, net.quantizer).layers[name] == DYNAMIC
