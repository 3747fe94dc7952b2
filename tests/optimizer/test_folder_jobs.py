"""Whole jobs on exporters' folders. They are slow, so the tests of parts share one."""

import json
import shutil
from types import SimpleNamespace

import pytest

from fusewright import optimizer
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.job import take_in
from fusewright.optimizer.options import Accuracy, parse_options
from fusewright.optimizer.process.progress import Tracker
from fusewright.optimizer.quantization.plan import PlanFile
from fusewright.optimizer.search.cost_model import CostModel
from fusewright.optimizer.search.preference import favouring_int8
from fusewright.optimizer.selection.baseline import time_against_baseline
from tests.optimizer import exports
from tests.optimizer.conftest import level_layer_times
from tests.optimizer.exports import save

PARTS = ["encoder_model.onnx", "decoder_model_merged.onnx"]
MOST_KL = 0.0005
# The fewer layers are left, the quicker the search.
IN_FLOAT = ["Gather", "first_*", "*_flat_node", "*_out_node"]


@pytest.fixture(scope="module", autouse=True)
def _short_turns():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fusewright.optimizer.measure.latency._MAX_CALLS_PER_TURN", 2)
        yield


def let_int8_win(patch):
    """Whatever its speed, and in each part whatever its error, so that only the whole can miss."""
    costs, lax = CostModel.costs, Accuracy(max_kl=1)

    def most_in_int8(candidates, timings):
        return max(candidates, key=lambda each: len(each.plan.quantized) if each.plan else 0)

    patch.setattr(CostModel, "costs", lambda cost_model: favouring_int8(costs(cost_model)))
    for name, replacement in {
        "search.shares._share_of_budget": lambda job: lax,
        "search.frontier._PRICES": 24,
        "selection.choice.beats": lambda *_: True,
        "selection.choice._best": most_in_int8,
        "selection.delivery._is_slower": lambda *_, **__: False,
    }.items():
        patch.setattr(f"fusewright.optimizer.{name}", replacement)


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder, log = tmp_path_factory.mktemp("parts"), []
    model = save(folder / "model", exports.speech_recognizer())
    samples = save(folder / "samples", exports.spectra(12))
    options = {"native": False, "accuracy": {"max_kl": MOST_KL}, "exclude": IN_FLOAT}
    with pytest.MonkeyPatch.context() as patch:
        level_layer_times(patch, folder)
        let_int8_win(patch)
        report = optimizer.optimize(
            model, folder / "out", calibration=samples, options=options, on_progress=log.append
        )
    return SimpleNamespace(model=model, samples=samples, out=folder / "out", report=report, log=log)


def test_the_output_folder_takes_the_uploads_place(done):
    companions = ["config.json", "generation_config.json", "tokenizer.json"]
    fused = [name.replace(".onnx", ".fused.onnx") for name in PARTS]
    configs = [f"{name}.pbtxt" for name in PARTS]
    assert sorted(done.report.files) == sorted([*PARTS, *fused, *configs, *companions])
    assert {path.name for path in done.out.glob("*.onnx")} == {*PARTS, *fused}
    for name in companions:
        assert (done.out / name).read_bytes() == (done.model / name).read_bytes()


def test_the_summary_is_that_of_a_whole_request(done):
    summary, phases = done.report.summary, done.report.summary.phases
    assert [each.name for each in phases] == ["encode", "prefill", "decode"]
    assert [each.weight > 1 for each in phases] == [False, False, True]
    assert summary.size_bytes == sum((done.out / name).stat().st_size for name in PARTS)
    assert [part.name for part in done.report.parts] == PARTS
    assert {check.name for check in done.report.gate.checks} == {"max_wer", "max_kl"}
    progress = [step.progress for step in done.log]
    assert progress == sorted(progress) and progress[-1] == 1


def test_a_whole_that_misses_its_budget_steps_down(done):
    assert any("parts miss max_kl" in (step.message or "") for step in done.log)
    assert any("to the safer plan" in note for note in done.report.notes)
    assert done.report.summary.outcome == "quantized"
    assert 0 < done.report.summary.fidelity.metrics["kl"].value <= MOST_KL


def test_its_plan_replays_to_the_same_bytes_which_a_baseline_shows(
    done, even_layer_times, tmp_path
):
    earlier = {"plan": done.out / "plan.json", "baseline": done.out}
    report = optimizer.optimize(done.model, tmp_path / "again", calibration=done.samples, **earlier)
    for name in PARTS:
        assert (tmp_path / "again" / name).read_bytes() == (done.out / name).read_bytes()
    assert report.regression.identical


def test_a_point_of_one_part_leaves_the_other_as_it_was(done):
    frontier = PlanFile.read(done.out / "frontier.json")
    point = done.report.other_points[-1]
    changed = done.report.parts[point // 100 - 1].model.file_name
    for name, part in frontier.at(point).parts.items():
        wanted = part.points[point].plan if name == changed else frontier.parts[name].portable
        assert part.portable == wanted


def test_a_plan_for_other_parts_is_refused(done, tmp_path):
    model = save(tmp_path / "model", exports.speech_recognizer("cacheless"))
    with pytest.raises(InvalidOptionsError, match=r"is for 'decoder_model_merged.onnx' and"):
        optimizer.optimize(model, tmp_path / "out", plan=done.out / "plan.json")


def test_a_baseline_in_parts_is_timed_or_says_what_it_lacks(done, even_layer_times, tmp_path):
    baseline = shutil.copytree(done.model, tmp_path / "baseline")
    job = take_in(
        done.model, [None] * 2, parse_options({}), tmp_path, Tracker(None), baseline=baseline
    )
    delivered = {"model.onnx": [(done.out / name, None) for name in PARTS]}
    regression = time_against_baseline(job, done.report.summary, delivered)
    assert regression.percent.samples and not (regression.identical or regression.problem)
    (baseline / PARTS[1]).unlink()
    assert (
        f"has no {PARTS[1]}" in time_against_baseline(job, done.report.summary, delivered).problem
    )


def test_two_folders_are_compared_as_wholes(done, even_layer_times, tmp_path):
    report = optimizer.compare(done.model, done.out, tmp_path / "compared")
    first, second = report.candidates
    assert first.fidelity.metrics["kl"].value < 1e-6 < second.fidelity.metrics["kl"].value
    in_int8 = sum(layer.precision.startswith("int8") for layer in done.report.layers)
    assert (first.quantized_layers, second.quantized_layers) == (0, in_int8)
    assert second.size_bytes == done.report.summary.size_bytes
    assert "wer" in report.summary.fidelity.metrics


def test_a_single_model_is_renamed_in_the_configuration_too(even_layer_times, tmp_path):
    files = exports.genai_model("decoder.onnx") | {"train.py": "", "1_Pooling/config.json": {}}
    report = optimizer.optimize(save(tmp_path / "model", files), out := tmp_path / "out")
    config = json.loads((out / "genai_config.json").read_text())
    assert config["model"]["decoder"] == {"filename": "model.onnx", "head_size": exports.WIDTH}
    assert {*report.files} == files.keys() - {"decoder.onnx", "train.py"}
    assert all((out / name).is_file() for name in report.files) and not (out / "train.py").exists()
    prefill, decode = report.summary.phases
    assert decode.baseline_tokens_per_s == pytest.approx(1e3 / decode.baseline_ms)
    assert (prefill.weight, decode.weight) == (1, 32)


def test_the_engine_script_has_a_command_for_each_part(even_layer_times, tmp_path):
    model = save(tmp_path / "model", exports.speech_recognizer("cacheless"))
    optimizer.optimize(model, tmp_path / "out", options={"target": "tensorrt"})
    lines = (tmp_path / "out/build_engine.sh").read_text().splitlines()
    assert [line.split()[1:3] for line in lines if line.startswith("trtexec")] == [
        [f"--onnx={part}_model.onnx", f"--saveEngine={part}_model.engine"]
        for part in ("encoder", "decoder")
    ]
