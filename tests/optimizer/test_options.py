import subprocess
import sys

import pytest

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.options import Options, parse_options


@pytest.mark.parametrize("given", [None, "null", "{}", {}, Options()])
def test_nothing_given_means_the_defaults_of_the_contract(given):
    options = parse_options(given)

    assert (options.precision, options.target, options.native) == ("auto", "cpu", True)
    assert (options.threads, options.time_budget_s, options.seed) == (1, 600, 0)
    assert (options.calibration_method, options.gate.artifact) == ("auto", "model.onnx")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("", "options are empty"),
        (" \r\n", "options are empty"),
        ('{"gate": {"min_speedup": 2}, "gate": {"max_size_mb": 9}}', "repeats a key, 'gate'"),
        ('{"gate": {"min_speedup": 2, "min_speedup": 1}}', "a key, 'min_speedup'"),
        ('{"shapes": [{"x": [1], "\\u0078": [2]}]}', "repeats a key, 'x'"),
    ],
)
def test_text_that_would_lose_an_option_is_refused(given, words):
    with pytest.raises(InvalidOptionsError, match=words):
        parse_options(given)


def test_options_survive_being_stored_as_json():
    options = parse_options(
        {
            "precision": "int8",
            "native": False,
            "shapes": [{"image": [1, 3, 8, 8]}, {"image": [4, 3, 8, 8]}],
            "accuracy": {"min_sqnr_db": 25},
            "preprocess": {"preset": "imagenet", "size": [8, 16], "mean": [0.1, 0.2, 0.3]},
            "gate": {"min_speedup": 1.5},
            "exclude": ["Gemm"],
            "tags": ["größe"],
        }
    )

    assert options.preprocess.size == (8, 16)
    assert parse_options(options.model_dump_json()) == options


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [(None, []), ({"x": [1, 2]}, [{"x": [1, 2]}]), ([{"x": [1]}] * 2, [{"x": [1]}] * 2)],
)
def test_timing_shapes_are_always_a_list(shapes, expected):
    assert parse_options({"shapes": shapes}).timing_shapes == expected


def test_a_build_number_serves_as_a_version():
    assert parse_options('{"version": 42}').version == "42"


@pytest.mark.parametrize(
    ("given", "nearest"),
    [
        ({"precison": "int8"}, "precision"),
        ({"calibration": "mse"}, "calibration_method"),
        ({"accuracy": {"sqnr": 20}}, "min_sqnr_db"),
        ({"gate": {"min_sqnr": 20}}, "min_sqnr_db"),
        ({"preprocess": {"siz": 8}}, "size"),
        ({"min_sqnr_db": 20}, "accuracy.min_sqnr_db"),
        ({"min_speedup": 2}, "gate.min_speedup"),
        ({"accuracy": {"min_speedup": 2}}, "gate.min_speedup"),
    ],
)
def test_an_unknown_key_is_refused_with_the_nearest_known_one(given, nearest):
    with pytest.raises(InvalidOptionsError, match=f"nearest known one is '{nearest}'"):
        parse_options(given)


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ("{precision: int8}", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "must be a JSON object"),
        ('{"runtime_version": 1.20}', "write it as text"),
        ('{"runtime_version": "1.23.2"}', "without a patch number"),
        ('{"runtime_version": "1.18"}', "1.20 and later"),
        ('{"runtime_version": "1.23", "target": "openvino"}', "only for the target 'cpu'"),
        ('{"platforms": ["linux-arm64"]}', "linux-aarch64"),
        ('{"platforms": ["macos-arm64"], "native": false}', "leave platforms out"),
        ('{"gate": {"min_agreement": 0.99}}', "a percentage, so write 99, not 0.99"),
        ('{"webhook": "ftp://example.test"}', "must be an http or https URL"),
        (
            '{"precision": "int9"}',
            "precision: it must be 'auto', 'fp32', 'int8', 'fp16' or 'int4', not 'int9'",
        ),
        ('{"target": "coreml"}', "target: it must be 'cpu', .* or 'tensorrt'"),
        ('{"target": "arm64", "gate": {"artifact": "model.native.onnx"}}', "is built only"),
        ('{"precision": "fp16", "gate": {"artifact": "model.native.onnx"}}', "is built only"),
        ('{"gate": {"max_regression_pct": -1}}', "it must be 0 or more"),
        ('{"threads": 0, "seed": -1}', "threads: .* not 0; seed: .* not -1"),
        ('{"time_budget_s": NaN}', "time_budget_s: it must be a finite number"),
        ('{"accuracy": 3}', "accuracy: it must be an object"),
        ('{"accuracy": {"min_agreement": 101}}', "accuracy.min_agreement: .* 100"),
        ('{"accuracy": {"min_agreement": true}}', "'min_agreement' takes a value"),
        ('{"preprocess": {"size": 0}}', "preprocess.size: it must be above 0"),
        ('{"preprocess": {"mean": []}}', "preprocess.mean"),
        ('{"shapes": {"x": [1, -1]}}', "shapes: it must be 0 or more"),
        ('{"name": "two\\nlines"}', "name: it must be one line"),
        ('{"native": false, "gate": {"artifact": "model.native.onnx"}}', "is built only"),
        ('{"precision": "fp32", "gate": {"artifact": "model.native.onnx"}}', "is built only"),
    ],
    ids=lambda value: value[:40],
)
def test_a_refusal_names_the_cause(given, complaint):
    with pytest.raises(InvalidOptionsError, match=complaint):
        parse_options(given)


@pytest.mark.parametrize(
    "given",
    [
        {"\ud800": 1},
        {"exclude": ["\ud800"]},
        {"outputs": ["\ud800"]},
        {"shapes": {"\ud800": [1]}},
        {"name": "\ud800"},
    ],
    ids=range(5),
)
def test_broken_unicode_is_refused_in_a_message_that_can_be_sent(given):
    with pytest.raises(InvalidOptionsError) as refusal:
        parse_options(given)

    assert str(refusal.value).isascii()


def test_options_load_without_the_pipeline():
    code = "import sys, optimizer.options; print({'numpy', 'onnx', 'onnxruntime'} & {*sys.modules})"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
