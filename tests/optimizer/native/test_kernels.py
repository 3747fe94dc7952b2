"""Every instruction set must give exact sums, and the very bits of each op's definition."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.native import ops
from fusewright.optimizer.native.bench import SUMS, bench_of
from fusewright.optimizer.native.library import library_path
from fusewright.optimizer.native.ops import EpilogueStep
from fusewright.optimizer.runtimes.session import Session
from tests.graphs import normal, run_model
from tests.optimizer.native.models import (
    FLOAT,
    UINT8,
    assert_matches_definition,
    at_guard_page,
    layer,
    one_node,
    random_levels,
    random_weights,
    run_kernels,
)

ADD = EpilogueStep("add", (0.37, 140))
RELU = EpilogueStep("clip", (0, 3e38))
LEAKY = EpilogueStep("leaky_relu", (round(0.1 * 2**24),))
MULTIPLY = EpilogueStep("multiply", (0.01, 100))
AFFINE = EpilogueStep("affine", (-0.7, 11.5))
HARD_GATE = EpilogueStep("hard_gate", (0.01, 0.5, 0, 1))
CURVE_ARGUMENTS = (0.005, 3.5, 21.1, 19.2, 1.65, 22.4, 50.6, 16.9)
GATE, CURVE = EpilogueStep("gate", CURVE_ARGUMENTS), EpilogueStep("curve", CURVE_ARGUMENTS)


def assert_close_to_definition(model, feed, folder):
    expected = run_model(model, feed, folder, optimize=False)["y"]
    got = run_kernels(model, {name: at_guard_page(x) for name, x in feed.items()}, folder)["y"]
    np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max(), strict=True)


def assert_exact_sums(weights, inputs, folder, zero_point=121):
    model = layer("Int8MatMul", weights, input_zero_point=zero_point)
    bench = save_model(bench_of(model.graph[0], model), folder / "bench.onnx")
    session = Session(bench, threads=1, ops_library=library_path())
    for levels in inputs:
        expected = (levels.astype(np.int64) - zero_point) @ weights.T.astype(np.int64)
        np.testing.assert_array_equal(
            session.run({"input0": at_guard_page(levels)})[SUMS], expected
        )


@pytest.mark.parametrize("depth", [1, 3, 4, 5, 8, 15, 16, 17, 31, 32, 33, 100])
def test_sums_are_exact_around_every_block_edge(instruction_set, depth, tmp_path):
    inputs = [random_levels(rows, depth) for rows in (*range(1, 14), 47, 48, 49, 71, 72, 73, 200)]
    for channels in (1, 15, 16, 17, 65):
        assert_exact_sums(random_weights(channels, depth), inputs, tmp_path)


@pytest.mark.parametrize("spread", [3, 8, 14, 25, 60, 500])
def test_no_input_overflows_whatever_the_weights(instruction_set, spread, tmp_path):
    weights = random_weights(48, 520, spread=spread)
    worst_inputs = np.concatenate([weights > 0, weights < 0]) * np.uint8(255)
    assert_exact_sums(weights, [worst_inputs], tmp_path)


@pytest.mark.parametrize("size", [8, 9, 16, 17, 32, 33, 64, 65, 127])
def test_weights_at_and_just_over_each_overflow_bound(instruction_set, size, tmp_path):
    for weight in (size, -size):
        weights = np.full((16, 64), weight, np.int8)
        assert_exact_sums(weights, [np.full((7, 64), 255, np.uint8)], tmp_path)


@pytest.mark.parametrize(("level", "zero_point"), [(255, 0), (0, 255)])
def test_the_deepest_sum_fits(instruction_set, level, zero_point, tmp_path):
    weights = np.full((2, ops.MAX_DEPTH), [[-128], [127]], np.int8)
    assert_exact_sums(weights, [np.full((1, ops.MAX_DEPTH), level, np.uint8)], tmp_path, zero_point)


@pytest.mark.parametrize(
    ("images", "weights", "attributes"),
    [
        ((2, 17, 19, 3), (20, 3, 7, 7), {"strides": [2, 2], "pads": [3, 3, 3, 3]}),
        ((1, 9, 9, 3), (8, 3, 3, 3), {}),
        ((3, 7, 7, 16), (32, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 12, 11, 8), (70, 8, 1, 1), {}),
        ((1, 12, 11, 7), (5, 7, 1, 1), {}),
        ((1, 9, 8, 8), (16, 8, 1, 1), {"strides": [2, 2]}),
        ((1, 3, 3, 8), (16, 8, 1, 1), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((1, 5, 4, 8), (16, 8, 1, 1), {"pads": [2, 0, 0, 1]}),
        ((1, 8, 9, 5), (17, 5, 1, 7), {"pads": [0, 3, 0, 3]}),
        ((1, 8, 9, 5), (17, 5, 7, 1), {"pads": [3, 0, 3, 0]}),
        (
            (1, 11, 13, 6),
            (9, 6, 3, 2),
            {"dilations": [2, 3], "strides": [1, 2], "pads": [0, 4, 2, 1]},
        ),
        ((1, 11, 13, 6), (9, 6, 3, 3), {"dilations": [3, 1], "pads": [1, 1, 1, 1]}),
        ((2, 6, 6, 12), (60, 4, 3, 3), {"group": 3, "pads": [1, 1, 1, 1]}),
        ((2, 6, 6, 8), (36, 4, 1, 1), {"group": 2}),
        ((1, 6, 6, 5), (5, 1, 3, 3), {"group": 5}),
        ((2, 19, 15, 40), (40, 1, 3, 3), {"group": 40, "pads": [1, 1, 1, 1]}),
        ((1, 37, 14, 16), (16, 1, 5, 5), {"group": 16, "strides": [2, 2], "pads": [1, 2, 2, 1]}),
        ((1, 9, 16, 17), (17, 1, 3, 2), {"group": 17, "dilations": [2, 4], "strides": [1, 3]}),
        ((1, 6, 6, 12), (24, 1, 3, 3), {"group": 12, "pads": [1, 1, 1, 1]}),
        ((1, 6, 6, 24), (24, 4, 3, 3), {"group": 6}),
        ((1, 1, 1, 1), (4, 1, 5, 5), {"pads": [2, 2, 2, 2]}),
    ],
)
def test_conv_geometry(instruction_set, images, weights, attributes, tmp_path):
    model = layer(ops.CONV, random_weights(*weights), **attributes)
    output = assert_matches_definition(model, {"x": random_levels(*images)}, tmp_path)
    assert len(np.unique(output)) > 3

    model = layer("Float32ConvToFloat", normal(*weights, scale=1000), **attributes)
    assert_close_to_definition(model, {"x": normal(*images)}, tmp_path)


@pytest.mark.parametrize(
    ("images", "channels", "pads"),
    [
        ((1, 1, 1, 16), 16, [1, 1, 1, 1]),
        ((1, 6, 6, 17), 33, [0, 0, 0, 0]),
        ((3, 13, 9, 32), 80, [1, 1, 1, 1]),
        ((1, 7, 150, 24), 16, [2, 0, 1, 3]),
    ],
)
def test_winograd(instruction_set, images, channels, pads, tmp_path):
    weights = random_weights(channels, images[3], 3, 3, spread=70)
    model = layer(ops.CONV, weights, [LEAKY], algorithm=ops.WINOGRAD, pads=pads)
    assert_matches_definition(model, {"x": random_levels(*images)}, tmp_path)


@pytest.mark.parametrize("inputs", [114, 115, 512])
@pytest.mark.parametrize(("level", "zero_point"), [(255, 0), (0, 255)])
def test_winograd_gives_way_where_it_would_overflow(inputs, level, zero_point, tmp_path):
    """114 channels of 9 taps of -128 are the most that keep a sum under 2^25."""
    weights = np.full((16, inputs, 3, 3), -128, np.int8)
    model = layer(ops.CONV, weights, algorithm=ops.WINOGRAD, input_zero_point=zero_point)
    feed = {"input0": np.full((1, 6, 6, inputs), level, np.uint8)}
    sums = run_kernels(bench_of(model.graph[0], model), feed, tmp_path)[SUMS]
    assert (sums == -128 * 9 * inputs * (level - zero_point)).all()


@pytest.mark.parametrize("suffix", ["", ops.TO_FLOAT])
@pytest.mark.parametrize(
    "steps",
    [
        *(
            [],
            [RELU],
            [LEAKY],
            [ADD, RELU],
            [LEAKY, ADD],
            [EpilogueStep("clip", (-30.5, 41.5)), ADD, LEAKY],
        ),
        *([HARD_GATE, AFFINE], [GATE, ADD], [CURVE, MULTIPLY]),
    ],
)
@pytest.mark.parametrize(("channels", "operand_type"), [(37, UINT8), (5, FLOAT)])
def test_epilogues(instruction_set, steps, suffix, channels, operand_type, tmp_path):
    model = layer(ops.CONV + suffix, random_weights(channels, 8, 1, 1), steps, operand_type)
    operand = random_levels(1, 11, 7, channels).astype(operand_type.numpy())
    feed = {"x": random_levels(1, 11, 7, 8), "operand": operand}
    assert_matches_definition(model, {v.name: feed[v.name] for v in model.graph.inputs}, tmp_path)


@pytest.mark.parametrize("source", [UINT8, FLOAT])
@pytest.mark.parametrize("gates", [(1, 1, 1, 21), (2, 1, 1, 21), (2, 5, 7, 1)])
def test_elementwise_scales_by_gates(instruction_set, source, gates, tmp_path):
    attributes = {"output_zero_point": 9, **ops.step_attributes([MULTIPLY])}
    constants = [normal(21), normal(21, seed=1)]
    model = one_node(ops.ELEMENTWISE, constants, attributes, source=source, operand=UINT8)
    feed = {
        "x": random_levels(2, 5, 7, 21).astype(source.numpy()),
        "operand": random_levels(*gates),
    }
    assert_matches_definition(model, feed, tmp_path)


@pytest.mark.parametrize("shape", [(3,), (7, 33), (2, 50, 64)])
def test_dynamic_matmul_scales_each_row(instruction_set, shape, tmp_path):
    weights = random_weights(20, shape[-1])
    model = layer("DynamicMatMulToFloat", weights, [GATE, ADD], FLOAT)
    rows = normal(*shape) * 10 ** normal(*shape[:-1], 1, seed=5, scale=2).reshape(*shape[:-1], 1)
    # Less the node's shift, the first row is all zeros, and so has no range.
    rows.reshape(-1, shape[-1])[0] = normal(shape[-1], seed=2)
    feed = {"x": rows, "operand": normal(*shape[:-1], 20)}
    assert_matches_definition(model, feed, tmp_path)


@pytest.mark.parametrize("source", [UINT8, FLOAT])
@pytest.mark.parametrize("factors", [[2, 2], [1, 3], [7, 1]])
def test_repeat_pixels(source, factors, tmp_path):
    op_type = "RepeatPixels" + (ops.TO_FLOAT if source == FLOAT else "")
    model = one_node(op_type, [], {"factors": factors}, source=source)
    images = random_levels(2, 3, 5, 6).astype(source.numpy())
    output = assert_matches_definition(model, {"x": images}, tmp_path)
    np.testing.assert_array_equal(output, images.repeat(factors[0], 1).repeat(factors[1], 2))


def test_ties_round_to_even_and_huge_values_saturate(instruction_set, tmp_path):
    constants = [np.int8([[1], [1], [1]]), np.float32([0.5, 3e38, -3e38]), np.zeros(3, np.float32)]
    attributes = {"input_zero_point": 0, "transposed": 1, "steps": "", "output_zero_point": 1}
    model = one_node("Int8MatMul", constants, attributes)
    output = assert_matches_definition(model, {"x": np.uint8([[1], [3], [5]])}, tmp_path)
    assert output.tolist() == [[1, 255, 0], [3, 255, 0], [3, 255, 0]]


@pytest.mark.parametrize(
    ("images", "channels", "operand"),
    [
        ((2, 4, 5, 8), 20, (1, 1, 1, 20)),
        ((2, 4, 5, 8), 20, (2, 4, 1, 1)),
        ((2, 1, 1, 8), 20, (2, 9, 9, 20)),
        ((1, 4, 1, 8), 1, (3, 1, 5, 20)),
    ],
)
def test_either_side_of_an_add_broadcasts(instruction_set, images, channels, operand, tmp_path):
    model = layer(ops.CONV, random_weights(channels, 8, 1, 1), [ADD])
    feed = {"x": random_levels(*images), "operand": random_levels(*operand)}
    assert_matches_definition(model, feed, tmp_path)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("shape", [(21,), (5, 21), (2, 3, 4, 21)])
def test_matmul_of_any_rank(instruction_set, shape, transposed, tmp_path):
    weights = random_weights(*((19, 21) if transposed else (21, 19)), spread=500)
    model = layer("Int8MatMulToFloat", weights, transposed=transposed)
    assert_matches_definition(model, {"x": random_levels(*shape)}, tmp_path)


def test_an_empty_batch_gives_an_empty_output(tmp_path):
    model = layer(ops.CONV, random_weights(5, 3, 3, 3))
    assert run_kernels(model, {"x": random_levels(0, 4, 4, 3)}, tmp_path)["y"].shape == (0, 2, 2, 5)


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    ("kernel", "strides", "dilations", "pads"),
    [
        ([3, 3], [2, 2], [1, 1], [1, 1, 1, 1]),
        ([2, 2], [2, 2], [1, 1], [0, 0, 0, 0]),
        ([2, 2], [2, 2], [1, 1], [1, 1, 1, 1]),
        ([3, 2], [1, 3], [2, 2], [1, 0, 0, 1]),
    ],
)
def test_max_pool(kernel, strides, dilations, pads, ceil_mode, tmp_path):
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}
    model = one_node("Int8MaxPool", [], {**window, "ceil_mode": ceil_mode})
    assert_matches_definition(model, {"x": random_levels(2, 9, 10, 19)}, tmp_path)


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize(
    ("kernel", "strides", "pads"),
    [
        ([3, 3], [1, 1], [1, 1, 1, 1]),
        ([2, 2], [2, 2], [0, 0, 0, 0]),
        ([5, 2], [3, 1], [2, 0, 4, 1]),
    ],
)
def test_average_pool(instruction_set, kernel, strides, pads, count_include_pad, tmp_path):
    window = {"kernel_shape": kernel, "strides": strides, "dilations": [1, 1], "pads": pads}
    scaling = {"scale": 1.7, "input_zero_point": 125, "output_zero_point": 90}
    model = one_node(
        "Int8AveragePool", [], {**window, **scaling, "count_include_pad": count_include_pad}
    )
    assert_matches_definition(model, {"x": random_levels(2, 9, 10, 19)}, tmp_path)


def test_global_average_pool(tmp_path):
    attributes = {"scale": 9.7, "input_zero_point": 125, "output_zero_point": 40}
    model = one_node("Int8GlobalAveragePool", [], attributes)
    assert_matches_definition(model, {"x": random_levels(3, 27, 25, 35)}, tmp_path)


@pytest.mark.parametrize("shape", [(2, 3, 23, 25), (1, 1, 1, 1), (1, 20, 3, 3)])
def test_quantize_to_channels_last(instruction_set, shape, tmp_path):
    model = one_node(ops.QUANTIZE, [], {"scale": 0.25, "output_zero_point": 113})
    x = (normal(*shape, scale=200).round() / 8).astype(np.float32)
    x.flat[0], x.flat[-1] = np.inf, -1e30
    assert_matches_definition(model, {"x": x}, tmp_path)


@pytest.mark.parametrize(
    ("inputs", "attributes"), [(32, {}), (32, {"algorithm": ops.WINOGRAD}), (1, {"group": 32})]
)
def test_concurrent_runs_on_a_thread_pool_agree_with_the_definition(inputs, attributes, tmp_path):
    weights = random_weights(32 if inputs == 1 else 168, inputs, 3, 3)
    model = layer(ops.CONV, weights, [LEAKY], pads=[1, 1, 1, 1], **attributes)
    path = save_model(model, tmp_path / "model.onnx")
    feeds = [{"x": random_levels(1, size, size, 32)} for size in (5, 7, 12, 30)]
    expected = [Session(path).run(feed)["y"] for feed in feeds]

    session = Session(path, threads=3, ops_library=library_path())
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(session.run, feeds * 10))
    for result, wanted in zip(results, expected * 10, strict=True):
        np.testing.assert_array_equal(result["y"], wanted)
