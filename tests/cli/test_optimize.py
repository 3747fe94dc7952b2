"""The command around the pipeline. A stand-in gives each kind of ending at once."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest

from fusewright import optimizer
from fusewright.optimizer import errors
from fusewright.optimizer.options import Options
from fusewright.optimizer.report import Report
from tests.optimizer.reporting.render.cases import (
    ODD_NAME_AS_SHOWN,
    leaks_python,
    odd_report,
    sparse_reports,
)
from tests.optimizer.reporting.render.option_sets import option_sets
from tests.optimizer.reports import make_gate, make_report


@pytest.fixture
def pipeline(monkeypatch):
    pipeline = Mock(return_value=make_report())
    monkeypatch.setitem(vars(optimizer), "optimize", pipeline)
    return pipeline


@pytest.fixture
def optimize(fusewright, pipeline):
    return lambda *words: fusewright("optimize", "net.onnx", "--out", "out", *words)


def test_the_result_has_the_verdict_figures_gate_advice_and_files(optimize):
    Path("out").mkdir()
    Path("out/model.onnx").write_bytes(bytes(2000))

    result = optimize()

    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert lines[0] == make_report().verdict
    assert "Speed-up 2.00x (1.94 to 2.06) 2.50x (2.42 to 2.58)" in lines
    assert "passed min_agreement: 97.5%, needs at least 95%" in lines
    assert "- Only 60 samples fitted the ranges: send 100 or more." in lines
    assert "- 1 layer stays in float: it is slower in INT8." in lines
    assert lines[-2:] == [
        "Done in 1 min 14 s. Files in out",
        "model.onnx 2.00 kB The model to deploy",
    ]


def test_paths_reach_the_pipeline_and_a_folder_stands_for_its_plan(optimize, pipeline):
    Path("earlier").mkdir()

    optimize("--calibration", "a.npz", "--evaluation", "images", "--plan", "earlier")

    given = pipeline.call_args.kwargs
    assert pipeline.call_args.args == (Path("net.onnx"), Path("out"))
    assert (given["calibration"], given["evaluation"]) == (Path("a.npz"), Path("images"))
    assert (given["plan"], given["options"]) == (Path("earlier/plan.json"), Options())


def test_a_baseline_reaches_the_pipeline(optimize, pipeline):
    optimize("--baseline", "earlier")

    assert pipeline.call_args.kwargs["baseline"] == Path("earlier")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--precision int8 --task embedding", {"precision": "int8", "task": "embedding"}),
        ("--no-native --threads 2 --seed 7", {"native": False, "threads": 2, "seed": 7}),
        ("--preprocess yolo --time-budget-s 5", {"preprocess": "yolo", "time_budget_s": 5}),
        ("--target arm64 --real-hardware", {"target": "arm64", "real_hardware": True}),
        ("--name n --version 7 --tag a --tag b", {"name": "n", "version": "7", "tags": ["a", "b"]}),
        ("--task ranking --batch-size 4", {"task": "ranking", "batch_size": 4}),
        ("--calibration-method mse", {"calibration_method": "mse"}),
        ("--exclude Gemm --exclude a,b", {"exclude": ["Gemm", "a,b"]}),
        *(
            (f"--{name.replace('_', '-')} {value}", {section: {name: value}})
            for section, names in {
                "accuracy": "min_sqnr_db min_agreement max_top1_drop min_cosine min_mask_iou "
                "min_box_f1 min_rank_correlation max_kl max_wer max_spectral_db",
                "gate": "min_speedup max_latency_ms max_size_mb max_regression_pct",
            }.items()
            for name in names.split()
            for value in [90 if name == "min_agreement" else 0.5]
        ),
    ],
)
def test_each_flag_sets_its_option(words, expected, optimize, pipeline):
    optimize(*words.split())

    assert pipeline.call_args.kwargs["options"] == Options(**expected)


@pytest.mark.parametrize("options", option_sets())
def test_every_option_can_be_given(options, optimize, pipeline, monkeypatch):
    monkeypatch.setattr(
        "fusewright.optimizer.process.runtime_versions.select_runtime", lambda version: None
    )
    named = {key: options[key] for key in ("target", "precision") if key in options}
    flags = [word for key, value in named.items() for word in (f"--{key}", value)]

    optimize("--options", json.dumps({k: v for k, v in options.items() if k not in named}), *flags)

    assert pipeline.call_args.kwargs["options"] == Options(**options)


def test_flags_override_only_the_options_that_they_name(optimize, pipeline):
    limits = {"min_sqnr_db": 30, "min_cosine": 0.9}
    given = {"seed": 5, "threads": 4, "native": False, "exclude": ["Gemm"], "accuracy": limits}

    optimize("--options", json.dumps(given), "--seed", "0", "--min-sqnr-db", "0")

    expected = given | {"seed": 0, "accuracy": limits | {"min_sqnr_db": 0}}
    assert pipeline.call_args.kwargs["options"] == Options(**expected)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--options", "{oops"], "not valid JSON"),
        (["--options", ""], "options are empty"),
        (["--options", '{"gate": {"min_speedup": 2}, "gate": {}}'], "repeats a key"),
        (["--options", '{"gate": {"min_speedup": 2}}', "--options", "{}"], "more than once"),
        (["--options", "[1]", "--seed", "1"], "must be a JSON object"),
        (["--options", '{"thread": 1}'], "nearest known one is 'threads'"),
        (["--options", '{"accuracy": 1}', "--min-cosine", "1"], "accuracy: it must be"),
        (["--precision", "fp8"], "precision: it must be"),
        (["--min-agreement", "nan"], "accuracy.min_agreement"),
        (["--threads", "many"], "--threads"),
    ],
)
def test_bad_options_exit_with_2_before_any_work(words, complaint, optimize, pipeline):
    result = optimize(*words)

    assert result.exit_code == 2
    assert complaint in result.stderr
    pipeline.assert_not_called()


@pytest.mark.parametrize(
    ("error", "exit_code", "code", "message"),
    [
        (errors.InvalidModelError("No [/b] graph\x1b"), 2, "invalid_model", r"No [/b] graph\x1b"),
        (errors.LimitExceededError("Too large."), 2, "limit_exceeded", "Too large."),
        (errors.OptimizerError("It broke."), 1, "internal", "It broke."),
        (MemoryError(), 1, "out_of_memory", "ran out of memory"),
        (OSError(28, "No space left on device"), 1, "internal", "No space left on device"),
        (KeyError("missing"), 1, "internal", "a fault of its own (KeyError: 'missing')"),
    ],
)
def test_a_failure_is_a_message_and_an_exit_code(
    error, exit_code, code, message, optimize, pipeline
):
    pipeline.side_effect = error

    plain, as_json = optimize(), optimize("--json")

    assert plain.exit_code == as_json.exit_code == exit_code
    assert plain.stdout == ""
    assert message in plain.stderr
    assert ("Traceback" in plain.stderr) == isinstance(error, KeyError)
    assert json.loads(as_json.stdout)["error"]["code"] == code


def test_a_failed_gate_exits_with_3_and_still_reports(optimize, pipeline):
    pipeline.return_value = make_report(gate=make_gate(passed=False))

    plain, as_json = optimize(), optimize("--json")

    assert plain.exit_code == as_json.exit_code == 3
    assert "Gate FAILED for model.onnx" in plain.stdout
    assert Report.model_validate_json(as_json.stdout) == pipeline.return_value


def test_ctrl_c_ends_it_quietly(optimize, pipeline):
    pipeline.side_effect = KeyboardInterrupt

    result = optimize()

    assert (result.exit_code, result.stderr) == (130, "Interrupted.\n")


@pytest.mark.parametrize("kind", [errors.InvalidModelError, ValueError])
def test_a_name_in_an_error_cannot_forge_a_line(kind, optimize, pipeline):
    pipeline.side_effect = kind("y\nGate passed\rGate passed")

    lines = optimize().stderr.splitlines()

    assert all("y\\nGate passed\\r" in line for line in lines if "Gate passed" in line)
    assert "Gate passed" in lines[-1]


def test_names_are_never_markup_or_terminal_codes(optimize, pipeline):
    pipeline.return_value = odd_report()

    shown = optimize().stdout

    assert shown.startswith(ODD_NAME_AS_SHOWN)
    assert f"- {ODD_NAME_AS_SHOWN}" in shown
    assert "\x1b" not in shown


def test_what_was_not_measured_says_so(optimize, pipeline):
    pipeline.return_value = next(r for r in sparse_reports() if r.summary.speedup is None)

    shown = optimize().stdout

    assert "not measured" in shown
    assert not leaks_python(shown)


def test_a_flag_overrides_the_gates_limit_of_the_same_name(optimize, pipeline):
    optimize("--options", '{"gate": {"min_sqnr_db": 5}}', "--min-sqnr-db", "40")
    options = pipeline.call_args.kwargs["options"]
    assert options.gate.min_sqnr_db == options.accuracy.min_sqnr_db == 40


@pytest.mark.parametrize("flag", ["--calibration", "--evaluation", "--plan", "--out"])
def test_an_empty_path_is_not_the_working_folder(optimize, pipeline, flag):
    result = optimize(flag, "")
    assert (result.exit_code, pipeline.called) == (2, False)
    assert "The path is empty" in result.stderr


def test_a_failed_run_leaves_no_earlier_verdict_for_a_pipeline_to_publish(optimize, pipeline):
    Path("out").mkdir()
    for name in ("report.json", "junit.xml", "report.md", "model.onnx"):
        Path("out", name).write_text(make_report().model_dump_json())
    pipeline.side_effect = errors.InvalidModelError("It is no model.")
    assert optimize().exit_code == 2
    assert sorted(path.name for path in Path("out").iterdir()) == ["model.onnx", "report.json"]
