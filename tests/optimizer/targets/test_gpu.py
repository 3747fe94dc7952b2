"""The GPU path, with ONNX Runtime's providers faked: what is asked of them, not what they do."""

import os
import re
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from fusewright import optimizer
from fusewright.optimizer.errors import GpuOutOfMemoryError, InvalidOptionsError
from fusewright.optimizer.graph.drafts import save_draft
from fusewright.optimizer.graph.files import save_model
from fusewright.optimizer.process.child import _describe
from fusewright.optimizer.reporting.render import run_model
from fusewright.optimizer.runtimes import gpu_libraries
from fusewright.optimizer.runtimes.gpu import Gpu, find_gpu, gpu_obstacle
from fusewright.optimizer.runtimes.providers import CUDA, TENSORRT
from fusewright.optimizer.runtimes.session import RuntimeRefusalError
from fusewright.optimizer.runtimes.shape_profile import ExpectedCalls
from fusewright.optimizer.targets.catalogue import TARGETS
from fusewright.optimizer.targets.tensorrt import trtexec_line
from tests.graphs import normal, parse_model
from tests.optimizer import exports
from tests.optimizer.targets.fake_gpu import ARENA_IS_FULL, CPU, FakeGpu
from tests.optimizer.targets.networks import IMAGES, in_pieces, residual, run_job

DENSE = "g (float[N, 4] x) => (float[N, 4] y) { a = MatMul(x, w)  b = Tanh(a)  y = Neg(b) }"
ROWS = {"x": normal(20, 1, 4)}
NO_ENGINE = "TensorRT EP failed to create engine from network for fused node: TRTKernel_0"


@pytest.fixture
def providers(monkeypatch, even_layer_times):
    """Lists both providers, and starts those that are given."""
    return lambda *starting, **how: FakeGpu(starting, **how).install(monkeypatch)


def expecting(folder, *timed):
    return Gpu(TENSORRT).expecting(ExpectedCalls(timed), folder / "engines", 1)


@pytest.mark.parametrize(
    ("starting", "named"),
    [((TENSORRT, CUDA), "TensorRT provider"), ((CUDA,), "CUDA provider, not TensorRT"), ((), None)],
)
def test_only_a_provider_that_starts_counts(providers, starting, named):
    providers(*starting)
    gpu = find_gpu()
    assert named in gpu.describe() if named else gpu is None


def test_a_provider_that_starts_but_runs_nothing_does_not_count(providers):
    providers(TENSORRT, CUDA, running=[CUDA])
    assert find_gpu() == Gpu(CUDA, f"The {TENSORRT} started, but did not take a single Conv.")


def saved(path, seed=0):
    return save_model(parse_model(DENSE, w=normal(4, 4, seed=seed)), path)


@pytest.mark.parametrize(
    ("running", "named", "ending"),
    [
        ([TENSORRT, CPU, CPU], "its TensorRT provider", "(1 TensorRT engine, 2 CPU nodes)"),
        ([CUDA], "its CUDA provider, not TensorRT", "(3 CUDA nodes)"),
        ([CPU], "ONNX Runtime", "no node ran on the GPU"),
    ],
)
def test_no_more_is_claimed_than_ran(tmp_path, providers, running, named, ending):
    providers(TENSORRT, CUDA, running=running)
    said = Gpu(TENSORRT).describe_run(saved(tmp_path / "model.onnx"), [{"x": normal(1, 4)}] * 2)
    assert named in said and said.endswith(ending)
    assert ("TensorRT provider" in said) == (TENSORRT in running)


def test_models_share_an_engine_only_if_they_are_equal(tmp_path, providers):
    fake, gpu = providers(TENSORRT, CUDA), expecting(tmp_path, {"x": normal(1, 200)})
    for name, seed, builds in (("a.onnx", 0, 1), ("b.onnx", 0, 1), ("a.onnx", 1, 2)):
        model = parse_model(DENSE.replace("4]", "200]"), w=normal(200, 200, seed=seed))
        gpu.open(save_model(model, tmp_path / name))
        gpu.open(save_draft(model, tmp_path))
        assert len(fake.builds) == builds


@pytest.mark.parametrize(
    ("target", "listed"),
    [("tensorrt", [TENSORRT, CUDA]), ("tensorrt", [CUDA]), *((name, []) for name in TARGETS)],
)
def test_the_script_opens_a_model_as_the_job_did(tmp_path, monkeypatch, target, listed):
    seen = []

    class Recorded:
        def __init__(self, path, options, providers, **rest):
            self.asked = [each if isinstance(each, str) else each[0] for each in providers]
            flags = [each[1] for each in providers if not isinstance(each, str) and each[1]]
            # Beside a GPU, only the script may end up on the CPU's integer kernels.
            keys = ["disable_quant_qdq", *([] if listed else ["x64quantprecision"])]
            settings = [key for key in keys if is_set(options, f"session.{key}")]
            seen.append((self.asked, flags, settings, options.graph_optimization_level))

        def get_providers(self):
            return self.asked

        def get_outputs(self):
            return []

    monkeypatch.setattr(ort, "InferenceSession", Recorded)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [*listed, CPU])
    monkeypatch.setattr(run_model, "HERE", tmp_path)
    here = TARGETS[target].find_runtime() if target == "cpu" else TARGETS[target].stand_in
    (Gpu(listed[0]) if listed else here).open(saved(tmp_path / "model.onnx"))
    run_model.open_session(False, 1, target)
    assert seen[0] == seen[1]


def is_set(options, key):
    try:
        return options.get_session_config_entry(key) == "1"
    except RuntimeError:
        return False


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_a_job_is_verified_and_timed_in_tensorrt(tmp_path, providers, precision):
    opened = providers(TENSORRT, CUDA).opened
    report = run_job(
        tmp_path, residual(), IMAGES, target="tensorrt", precision=precision, real_hardware=True
    )
    summary = report.summary
    assert "TensorRT provider" in summary.verified_on and summary.outcome == "quantized"
    assert summary.optimized_ms > 0 and summary.peak_memory_mb is None
    opened = opened[1:]  # The first tried the CUDA provider alone.
    assert {tuple(asked) for asked, _ in opened} == {(TENSORRT, CUDA, CPU)}
    assert {level for _, level in opened} == {ort.GraphOptimizationLevel.ORT_DISABLE_ALL}
    assert "TensorRT engine" in summary.verified_on
    _, *enabled = (
        {key for key, on in asked[TENSORRT].items() if on is True} for asked, _ in opened
    )
    caches = {"trt_engine_cache_enable", "trt_timing_cache_enable"}
    assert enabled and all(each == caches for each in enabled), (
        "a precision flag ends strong typing"
    )


def test_the_reference_is_float32_and_the_report_says_what_the_baseline_is(tmp_path, providers):
    providers(TENSORRT, CUDA)
    model = parse_model(DENSE, w=normal(4, 4))
    report = run_job(tmp_path, model, ROWS, target="tensorrt", precision="fp32")
    [note] = (each for each in report.notes if "The baseline for speed" in each)
    # A reference from the GPU would be rounded alike, and hide the difference.
    assert 55 < report.summary.sqnr_db < 80
    assert "round their operands to TF32" in note and re.search(r"has [5-7]\d dB SQNR", note)
    assert "on the CPU in true float32" in (tmp_path / "out/report.html").read_text()
    assert "--noTF32" not in (tmp_path / "out/build_engine.sh").read_text()


def test_tf32_is_off_everywhere_once_it_is_overridden(tmp_path, providers, monkeypatch):
    fake = providers(TENSORRT, CUDA)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    model = parse_model(DENSE, w=normal(4, 4))
    report = run_job(tmp_path, model, ROWS, target="tensorrt", precision="fp32")
    assert any("with TF32 off" in note for note in report.notes)
    assert [asked[CUDA] for asked, _ in fake.opened] == [{"use_tf32": 0}] * len(fake.opened)
    assert "--noTF32" in (tmp_path / "out/build_engine.sh").read_text()


def not_loaded(library):
    """As onnxruntime-gpu 1.32 logs it."""
    return (
        "FAIL : Failed to load library /capi/libonnxruntime_providers_tensorrt.so with error: "
        f"{library}: cannot open shared object file: No such file or directory\n"
    )


def test_a_fall_back_to_cuda_says_why(tmp_path, providers, monkeypatch, capfd):
    providers(CUDA, complaint=not_loaded("libnvinfer.so.10"))
    installed = [SimpleNamespace(name="tensorrt_cu13_libs", version="11.4.0")]
    monkeypatch.setattr(gpu_libraries, "distributions", lambda: installed)
    monkeypatch.setattr(ort, "cuda_version", "13.0", raising=False)
    model = parse_model(DENSE, w=normal(4, 4))
    report = run_job(tmp_path, model, ROWS, target="tensorrt", precision="fp32")
    assert (
        "The library libnvinfer.so.10 is missing. The provider needs TensorRT 10, but 11.4.0 is "
        "installed: pip install 'tensorrt-cu13-libs==10.*'."
    ) in report.warnings[0]
    os.write(2, b"Standard error is ours again.")
    assert capfd.readouterr().err == "Standard error is ours again."


@pytest.mark.parametrize(
    ("complaint", "fix"),
    [
        (not_loaded("libcuda.so.1"), "Install NVIDIA's driver"),
        (not_loaded("libcublasLt.so.13"), "onnxruntime-gpu[cuda,cudnn]"),
        ("CUDA failure 100: no CUDA-capable device is detected ; GPU=-1", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_a_stand_in_and_a_refusal_say_why(tmp_path, providers, complaint, fix):
    providers(complaint=complaint)
    model, options = parse_model(DENSE, w=normal(4, 4)), {"target": "tensorrt", "precision": "fp32"}
    assert fix in run_job(tmp_path, model, ROWS, **options).warnings[0]
    with pytest.raises(InvalidOptionsError, match=re.escape(fix)):
        run_job(tmp_path, model, ROWS, real_hardware=True, **options)


def test_libraries_from_pip_are_loaded_before_a_provider_starts(tmp_path, providers, monkeypatch):
    fake, loaded = providers(TENSORRT, CUDA), []
    monkeypatch.setattr(ort, "preload_dlls", lambda: loaded.append(len(fake.opened)))
    monkeypatch.setattr(gpu_libraries, "import_module", loaded.append)
    assert not gpu_obstacle() and loaded == [0, "tensorrt_libs"]


@pytest.mark.parametrize("stage", ["open", "run", "run_bare"])
def test_a_full_gpu_is_not_blamed_on_the_hosts_limit(tmp_path, providers, stage):
    fake = providers(CUDA)
    fake.fails = lambda session, at: ARENA_IS_FULL if stage.startswith(at) else None
    with pytest.raises(GpuOutOfMemoryError) as raised:
        getattr(Gpu(CUDA).open(saved(tmp_path / "model.onnx")), stage)({"x": normal(1, 4)})
    failure = _describe(raised.value, memory_mb=4096)
    assert failure.code == "out_of_memory" and failure.message.startswith("The GPU ran out")


def test_a_full_host_is_not_blamed_on_the_gpu(tmp_path, providers):
    providers(CUDA, fails=lambda session, at: "std::bad_alloc")
    with pytest.raises(MemoryError):
        Gpu(CUDA).open(saved(tmp_path / "model.onnx"))


def test_engines_that_are_only_kept_give_way_when_the_gpu_is_full(tmp_path, providers):
    fake, gpu = providers(TENSORRT, CUDA), expecting(tmp_path, {"x": normal(3, 4)})
    gpu.open(save_model(in_pieces(), tmp_path / "kept.onnx"))
    alive = gpu.engines._open
    fake.fails = lambda session, at: ARENA_IS_FULL if at == "open" and len(alive) else None
    assert len(alive) == 1
    assert gpu.open(saved(tmp_path / "next.onnx")).run({"x": normal(3, 4)})["y"].shape == (3, 4)


def test_a_call_that_was_not_foreseen_widens_every_later_profile(tmp_path, providers):
    fake, gpu = providers(TENSORRT, CUDA), expecting(tmp_path, {"x": normal(3, 4)})
    gpu.open(saved(tmp_path / "a.onnx")).run({"x": normal(9, 4)})
    gpu.open(saved(tmp_path / "b.onnx", seed=1))
    assert [each["x"] for each in fake.builds[1:]] == [[[3, 4], [3, 4], [9, 4]]] * 2


def test_a_refused_profile_costs_only_the_tuning_and_is_reported(tmp_path, providers):
    def fails(session, stage):
        return NO_ENGINE if "trt_profile_min_shapes" in session.asked.get(TENSORRT, ()) else None

    providers(TENSORRT, CUDA, fails=fails)
    model = parse_model(DENSE, w=normal(4, 4))
    report = run_job(tmp_path, model, ROWS, target="tensorrt", precision="fp32")
    assert "refused the optimization profile" in report.warnings[0] and report.summary.speedup


def test_a_model_that_builds_in_no_way_is_refused(tmp_path, providers):
    providers(TENSORRT, CUDA, fails=lambda session, stage: NO_ENGINE)
    gpu = expecting(tmp_path, {"x": normal(3, 4)})
    with pytest.raises(RuntimeRefusalError, match="failed to create engine"):
        gpu.open(saved(tmp_path / "model.onnx"))
    assert not gpu.engines.refused_profiles


def test_an_engine_without_room_to_run_is_not_blamed_on_the_model(tmp_path, providers):
    said = "TensorRT EP could not build execution context for fused node: TRTKernel_0"
    providers(TENSORRT, CUDA, fails=lambda session, stage: said)
    with pytest.raises(GpuOutOfMemoryError, match="The GPU ran out"):
        expecting(tmp_path, {"x": normal(3, 4)}).open(saved(tmp_path / "model.onnx"))


def test_sizes_that_depend_on_the_data_take_few_builds(tmp_path, providers):
    model = parse_model(
        """g (float[64] x) => (float[K] y) {
            is_high = Greater(x, zero)  high = Compress<axis = 0>(x, is_high)  y = Tanh(high)
        }""",
        zero=np.float32(0),
    )
    feeds = [{"x": count - np.arange(64, dtype=np.float32)} for count in range(4, 64)]
    fake, gpu = providers(TENSORRT, CUDA), expecting(tmp_path, feeds[0])
    session = gpu.open(save_model(model, tmp_path / "model.onnx"))
    assert [len(session.run(feed)["y"]) for feed in feeds] == [*range(4, 64)]
    ranges = [each["high"] for each in fake.builds if "high" in each]
    assert ranges == [[[4], [4], [most]] for most in (4, 10, 22, 46, 94)]


@pytest.mark.parametrize(
    "control",
    [
        "y = If<then_branch = a () => (float[N, 4] r) { BODY },"
        "       else_branch = b () => (float[N, 4] s) { s = Neg(x) }>(yes)",
        "y = Loop<body = a (int64 i, bool go, float[N, 4] v) => (bool on, float[N, 4] r) {"
        "    on = Identity(go)  BODY }>(two, yes, x)",
    ],
)
def test_pieces_within_a_body_get_their_profiles(tmp_path, providers, control):
    body = "t = Tanh(x)  kept = Compress<axis = 1>(t, every)  r = Exp(kept)"
    graph = f"g (float[N, 4] x) => (float[N, 4] y) {{ {control.replace('BODY', body)} }}"
    model = parse_model(graph, yes=np.array(True), two=np.int64(2), every=np.ones(4, bool))
    fake, gpu = providers(TENSORRT, CUDA), expecting(tmp_path, {"x": normal(3, 4)})
    gpu.open(save_model(model, tmp_path / "model.onnx"))
    assert {"kept": [[3, 4]] * 3} in fake.builds and not gpu.engines.refused_profiles


def test_an_original_that_lacks_shapes_is_delivered_with_them(tmp_path, providers):
    providers(TENSORRT, CUDA)
    report = run_job(tmp_path, in_pieces(), ROWS, target="tensorrt", precision="fp32")
    assert report.summary.outcome == "unchanged"
    assert any("refuses it without them" in note for note in report.notes)
    with pytest.raises(RuntimeRefusalError, match="has no shape specified"):
        Gpu(TENSORRT).open(tmp_path / "source.onnx")
    for name in ("model.onnx", "model.fused.onnx"):
        Gpu(TENSORRT).open(tmp_path / "out" / name)


def test_a_stand_in_delivers_shapes_and_says_that_the_gain_is_unknown(tmp_path, providers):
    providers()
    rows = {"x": normal(40, 1, 32)}
    report = run_job(tmp_path, in_pieces(32), rows, target="tensorrt", accuracy={"min_sqnr_db": 9})
    assert report.verdict.startswith("The INT8 model is untimed, so its gain is unknown")
    onnx.checker.check_model(path := tmp_path / "out/model.onnx", full_check=True)
    providers(TENSORRT, CUDA)
    feed = {"x": normal(5, 32)}
    runtimes = (Gpu(TENSORRT), TARGETS["tensorrt"].stand_in)
    np.testing.assert_allclose(*(each.open(path).run(feed)["y"] for each in runtimes), atol=0.01)


def test_the_trtexec_line_gives_a_shape_tensor_by_its_values():
    model = parse_model(
        """g (float[6] x, int64[1] rows, int64[1] id) => (float[A, B] y) {
            shape = Concat<axis = 0>(rows, rest)  grid = Reshape(x, shape)
            gain = Gather(x, id)  y = Mul(grid, gain)
        }""",
        rest=np.array([-1]),
    )
    feeds = [{"x": normal(6), "rows": np.array([n]), "id": np.array([n])} for n in (2, 1, 3)]
    assert trtexec_line(model, feeds).split()[4:] == [
        "--minShapes=rows:1",
        "--optShapes=rows:2",
        "--maxShapes=rows:3",
    ]


TEXTS = {"t.jsonl": exports.json_lines({"text": x} for x in exports.sentences(20, 0, 3, 20))}
PASSAGES = {"p.jsonl": exports.json_lines(exports.ranked_passages(12, 3))}


@pytest.mark.parametrize(
    ("files", "samples"),
    [
        (exports.reranker, PASSAGES),
        (exports.language_model, TEXTS),
        (lambda: exports.language_model(cache=False), TEXTS),
        (exports.language_model_in_two, TEXTS),
        (exports.speech_recognizer, exports.spectra(3)),
    ],
)
def test_one_profile_covers_all_calls_of_a_workload(tmp_path, providers, files, samples):
    fake = providers(TENSORRT, CUDA)
    model, samples = exports.save(tmp_path / "m", files()), exports.save(tmp_path / "s", samples)
    options = {"target": "tensorrt", "precision": "fp32"}
    report = optimizer.optimize(model, tmp_path / "out", calibration=samples, options=options)
    _, *builds = fake.builds
    files = len(report.parts) or 1
    assert len({str(each) for each in builds}) == files and len(builds) <= 2 * files
    assert not any("refused the optimization profile" in each for each in report.warnings)
