"""Run the optimized model that lies beside this script. Needs only onnxruntime and NumPy.

A model for OpenVINO or TensorRT runs there if that is installed. Otherwise it runs on the CPU, with
settings that keep its arithmetic exact. Each part of a model in several runs by itself, and each
phase of a decoder once: this script generates no text.
"""

import argparse
import contextlib
import ctypes
import importlib
import json
import os
import platform
import sys
import tempfile
import time
import timeit
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

# ONNX Runtime reads this when it is imported, and sends telemetry without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

HERE = Path(__file__).resolve().parent
TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"
OUTPUTS_SHOWN = 8
VALUES_CHECKED = 4096
# Another CPU rounds floats otherwise, which tips some of a quantized model's own roundings. So an
# output may move by so many times its distance from float, within these shares of its size.
MOST_MOVE, ALLOWED = 3, (0.02, 0.5)
LEAST_SIZE = 1e-4
CHECK_SECONDS = 3
LIBRARY = "libfusewright_ops.so"
Feed = dict[str, Any]
Shapes = dict[str, list[int]]


def read_report() -> dict[str, Any]:
    report = HERE / "report.json"
    return json.loads(report.read_bytes()) if report.is_file() else {}


def models_to_run(report: dict[str, Any], native: bool, part: str | None) -> dict[str, Any]:
    """By file, the summary that describes it."""
    parts = report.get("parts", [])
    names = [each["name"] for each in parts]
    if part and part not in names:
        sys.exit(f"Error: the model has no part {part}. It has {', '.join(names) or 'one file'}.")
    if not parts:
        return {"model.native.onnx" if native else "model.onnx": report.get("summary", {})}
    return {
        (native and each["native_name"]) or each["name"]: each["summary"]
        for each in parts
        if part in (None, each["name"])
    }


def open_session(
    native: bool, threads: int, target: str, file: str = "", profile_in: str = ""
) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    # An idle session's threads would slow down the one that is timed beside it.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if profile_in:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(profile_in, "run"))
    if native:
        options.register_custom_ops_library(find_library())
    model = beside_script(file or ("model.native.onnx" if native else "model.onnx"))
    listed = ort.get_available_providers() if target == "tensorrt" else []
    # With no precision flag, TensorRT keeps each tensor's type, as it did in the job.
    gpu = [name for name in (TENSORRT, CUDA) if name in listed]
    if gpu:  # pip puts NVIDIA's libraries where the loader does not look.
        getattr(ort, "preload_dlls", lambda: None)()
        with contextlib.suppress(ImportError):
            importlib.import_module("tensorrt_libs")
    if target != "cpu":
        # On x86 without VNNI, the default kernels would saturate on weights that use all 8 bits.
        # This holds beside a GPU too: a provider that is listed may fail to start.
        options.add_session_config_entry("session.x64quantprecision", "1")
    if TENSORRT in gpu:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    elif target in ("openvino", "tensorrt"):
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    providers = [*gpu, "CPUExecutionProvider"]
    return ort.InferenceSession(model, options, providers=providers)


def find_library() -> str:
    """The default one if this machine loads it, or else the one for its platform."""
    system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    here = f"{system}-{platform.machine().lower().replace('amd64', 'x86_64')}"
    own = [each["file"] for each in read_report().get("libraries", []) if each["platform"] == here]
    if own and not (HERE / LIBRARY).exists():
        return beside_script(own[0])
    try:
        ctypes.CDLL(beside_script(LIBRARY))
    except OSError as error:
        if own:
            return beside_script(own[0])
        sys.exit(
            f"Error: {LIBRARY} does not load here ({error}). "
            f'Run the job again with "platforms": ["{here}"], or use the portable model.'
        )
    return beside_script(LIBRARY)


def in_openvino(file: str, outputs: list[str], threads: int) -> Callable[[Feed], list[Any]] | None:
    """None where it is not installed."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)  # It then sends nothing.
    try:
        import openvino
    except ImportError:
        return None
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(beside_script(file), "CPU", config)
    known = {name for port in model.inputs for name in port.get_names()}

    def infer(feed: Feed) -> list[Any]:
        results = model({name: array for name, array in feed.items() if name in known})
        return [results[name] for name in outputs]

    return infer


def beside_script(name: str) -> str:
    if not (HERE / name).is_file():
        sys.exit(f"Error: {name} is not in {HERE}. report.html says what the job delivered.")
    return str(HERE / name)


def dtype_of(spec: ort.NodeArg) -> Any:
    name = spec.type.removeprefix("tensor(").removesuffix(")")
    return np.dtype({"float": "float32", "double": "float64", "string": "object"}.get(name, name))


def timed_cases(summary: dict[str, Any], names: set[str]) -> dict[str, Shapes]:
    """The shapes that the job timed: each phase of a decoder, or else the first."""
    report = read_report()
    phases = summary.get("phases", [])
    if any(phase["name"] in ("prefill", "decode") for phase in phases):
        return {phase["name"]: phase["shapes"] for phase in phases}
    known = [*summary.get("timed_shapes", []), *(e["shapes"] for e in report.get("shapes", []))]
    fitting = (each for each in (*known, *report.get("sample_shapes", [])) if names <= each.keys())
    return {"": next(fitting, {})}


def smallest_shape(spec: ort.NodeArg) -> list[int]:
    shape = [size if isinstance(size, int) else 1 for size in spec.shape]
    if is_cache(spec.name, shape) and not isinstance(spec.shape[-2], int):
        shape[-2] = 0
    return shape


def is_cache(name: str, shape: list[int]) -> bool:
    return "past" in name and len(shape) == 4


def tokens_before(shapes: Shapes) -> int:
    """How many a decoder's cache holds. The mask tells it also where the cache is a buffer."""
    if shapes.get("attention_mask") and shapes.get("input_ids"):
        return max(shapes["attention_mask"][-1] - shapes["input_ids"][-1], 0)
    return next((shape[-2] for name, shape in shapes.items() if is_cache(name, shape)), 0)


def made_up_feed(inputs: list[ort.NodeArg], timed: Shapes) -> Feed:
    """Noise for floats, positions that follow the cache, and ones for the rest."""
    shapes = {spec.name: timed.get(spec.name, smallest_shape(spec)) for spec in inputs}
    past = tokens_before(shapes)
    feed: Feed = {}
    for spec in inputs:
        shape, dtype = shapes[spec.name], dtype_of(spec)
        if dtype.kind == "f":
            feed[spec.name] = np.random.default_rng(0).random(shape).astype(dtype)
        elif spec.name in ("position_ids", "cache_position") and shape:
            feed[spec.name] = np.full(shape, past + np.arange(shape[-1]), dtype)
        elif spec.name == "use_cache_branch":
            feed[spec.name] = np.full(shape, past > 0, dtype)
        else:
            feed[spec.name] = np.full(shape, "a" if dtype.kind == "O" else 1, dtype)
    return feed


def read_feeds(path: Path, inputs: list[ort.NodeArg]) -> list[Feed]:
    if not zipfile.is_zipfile(path):
        sys.exit(f"Error: {path} is missing or is no .npz file. Write one with numpy.savez.")
    with np.load(path) as arrays:
        if missing := [spec.name for spec in inputs if spec.name not in arrays]:
            sys.exit(f"Error: {path} needs an array for each of {missing}; it has {arrays.files}.")
        columns = {spec.name: split_samples(arrays[spec.name], spec) for spec in inputs}
    counts = {name: len(samples) for name, samples in columns.items()}
    if len(set(counts.values())) != 1 or 0 in counts.values():
        sys.exit(f"Error: every input needs the same number of samples, but {path} has {counts}.")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def split_samples(array: Any, spec: ort.NodeArg) -> list[Any]:
    """Samples are stacked on one extra leading axis, or along the batch axis."""
    array = np.atleast_1d(array).astype(dtype_of(spec), casting="same_kind", copy=False)
    if array.ndim == len(spec.shape) + 1:
        return [array[index, ...] for index in range(len(array))]
    batch = spec.shape[0] if spec.shape and isinstance(spec.shape[0], int) else 1
    return [array[start : start + batch] for start in range(0, len(array), batch)]


def run(arguments: argparse.Namespace) -> None:
    report = read_report()
    models = models_to_run(report, arguments.native, arguments.part)
    if len(models) > 1 and (arguments.samples or arguments.save):
        names = " or ".join(part["name"] for part in report["parts"])
        sys.exit(f"Error: samples and --save are for one part. Add --part {names}.")
    for file, summary in models.items():
        if report.get("parts"):
            print(f"{file}:")
        run_file(file, summary, report.get("options", {}).get("target", "cpu"), arguments)


def run_file(
    file: str, summary: dict[str, Any], target: str, arguments: argparse.Namespace
) -> None:
    session = open_session(arguments.native, arguments.threads, target, file)
    inputs, names = session.get_inputs(), [output.name for output in session.get_outputs()]
    if arguments.samples:
        feeds = read_feeds(arguments.samples, inputs)
        runs = {f"{len(feeds)} sample{'s' * (len(feeds) > 1)}": feeds}
    else:
        runs = {
            "made-up inputs" + (phase and f" in {phase}"): [made_up_feed(inputs, shapes)]
            for phase, shapes in timed_cases(summary, {spec.name for spec in inputs}).items()
        }
    compiled = in_openvino(file, names, arguments.threads) if target == "openvino" else None
    infer = compiled or (lambda feed: session.run(None, feed))
    if target != "cpu":
        runtime = "OpenVINO" if compiled else f"ONNX Runtime's {session.get_providers()[0]}"
        print(f"Running a model for {target} in {runtime}.")
        print("Its time says nothing of the target, unless that is this runtime on this machine.")

    results = []
    for source, feeds in runs.items():
        show_outputs(names, infer(feeds[0]))
        seconds = []
        for feed in feeds:
            start = time.perf_counter()
            outputs = infer(feed)
            seconds.append(time.perf_counter() - start)
            if arguments.save:
                results.append(outputs)
        print(f"Ran {source}: {1e3 * np.median(seconds):.2f} ms a run.")
    if arguments.save:
        save_outputs(arguments.save, dict(zip(names, zip(*results, strict=True), strict=True)))


def show_outputs(names: list[str], values: list[Any]) -> None:
    for name, value in zip(names[:OUTPUTS_SHOWN], values, strict=False):
        array = np.asarray(value)
        print(f"{name}: {array.dtype} {list(array.shape)}, starting {array.ravel()[:5]}")
    if len(names) > OUTPUTS_SHOWN:
        print(f"And {len(names) - OUTPUTS_SHOWN} more outputs.")


def save_outputs(path: Path, outputs: dict[str, tuple[Any, ...]]) -> None:
    """An array for each output, with the runs on a new first axis; NAME/RUN if shapes differ."""
    arrays: dict[str, Any] = {}
    for name, runs in outputs.items():
        if len({np.shape(value) for value in runs}) == 1:
            arrays[name] = np.stack(runs)
        else:
            arrays.update({f"{name}/{index}": value for index, value in enumerate(runs)})
    np.savez(path, **arrays)


def some_values(array: Any) -> Any:
    """The same ones of any array of this size."""
    picked = np.arange(min(array.size, VALUES_CHECKED), dtype=np.int64)
    # A prime stride stays out of step with the axes.
    return array.ravel()[picked * 1_000_003 % array.size if array.size > len(picked) else picked]


def distance(got: Any, wanted: Any) -> float | None:
    """Relative to their size, or for other values than floats, the share that differs."""
    if got.size != wanted.size:
        # A box may fall on the other side of a threshold, and then the rest do not line up.
        return None if 0.5 <= (got.size + 4) / (wanted.size + 4) <= 2 else np.inf
    if wanted.dtype.kind != "f":
        return float(np.mean(got.astype(wanted.dtype) != wanted)) if wanted.size else None
    is_ordinary = np.abs(wanted.astype(np.float64)) < 1e30  # Neither a mask nor NaN.
    if not is_ordinary.any():
        return None
    got, wanted = (each[is_ordinary].astype(np.float64) for each in (got, wanted))
    error = np.linalg.norm(got - wanted) / max(float(np.linalg.norm(wanted)), LEAST_SIZE)
    return float(np.nan_to_num(error, nan=np.inf))


def stored_under(stored: Any, prefix: str) -> Feed:
    return {key[len(prefix) :]: stored[key] for key in stored.files if key.startswith(prefix)}


def check_outputs(outputs: Feed, wanted: Feed, in_float: Feed) -> bool:
    """Labels count only where there are no scores, since a near tie may tip one."""
    scores = {name: values for name, values in wanted.items() if values.dtype.kind == "f"}
    moves = {}
    for name, values in (scores or wanted).items():
        if (moved := distance(some_values(outputs[name]), values)) is not None:
            own_error = distance(values, in_float[name]) or 0
            moves[name] = moved, np.clip(MOST_MOVE * own_error, *ALLOWED)
    if not moves:
        print("  Outputs: NOT COMPARED. They are random, empty, or of another size than the job's.")
        return True
    worst = max(moves, key=lambda name: moves[name][0] / moves[name][1])
    moved, allowed = moves[worst]
    verdict = "as in the job" if moved <= allowed else "FAILED"
    print(f"  Outputs: {verdict}. '{worst}' moved by {moved:.2%}, where {allowed:.2%} is allowed.")
    return bool(moved <= allowed)


def check_kernels(file: str, feed: Feed, wanted: list[str], threads: int) -> bool:
    """The runtime falls back on an op's slow definition in silence, so only its profile tells."""
    with tempfile.TemporaryDirectory() as folder:
        session = open_session(True, threads, "cpu", file, folder)
        session.run(None, feed)
        profile = Path(session.end_profiling()).read_text("utf-8", "replace")
    ran = {
        event["name"].removesuffix("_kernel_time") for event in json.loads(profile, strict=False)
    }
    if missing := [name for name in wanted if name not in ran]:
        print(
            f"  Kernels: FAILED. {len(missing)} of {len(wanted)} nodes, such as '{missing[0]}', "
            "ran their slow fallback. Use the library that came with the model."
        )
        return False
    chosen = ctypes.CDLL(find_library()).FusewrightInstructionSet
    chosen.restype = ctypes.c_char_p
    name = chosen().decode()
    print(
        f"  Kernels: all {len(wanted)} ran, on {name}"
        + (", which is slow." if name == "plain" else ".")
    )
    return True


def time_in_turns(runs: list[Callable[[Feed], Any]], feed: Feed) -> list[float]:
    """The median milliseconds of each. The second call of a turn finds the caches warm."""
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + CHECK_SECONDS
    while len(rounds) < 3 or (len(rounds) < 200 and time.perf_counter() < deadline):
        rounds.append([timeit.repeat(partial(run, feed), number=1, repeat=2)[1] for run in runs])
    return list(1e3 * np.median(rounds, axis=0))


def check_file(file: str, native: bool, stored: Any, threads: int) -> bool:
    target = read_report()["options"].get("target", "cpu")
    portable = file.removesuffix(".native.onnx") + ".onnx" if native else file
    fused = portable.removesuffix(".onnx") + ".fused.onnx"
    session = open_session(native, threads, target, file)
    inputs, names = session.get_inputs(), [output.name for output in session.get_outputs()]
    compiled = in_openvino(file, names, threads) if target == "openvino" else None
    infer = compiled or partial(session.run, None)
    in_float = partial(open_session(False, threads, "cpu", fused).run, None)
    runtime, passed = "OpenVINO" if compiled else f"ONNX Runtime {ort.__version__}", True
    for call, phase in enumerate(stored[f"calls/{portable}"]):
        print(f"{file}, {phase}, in {runtime}:")
        given = stored_under(stored, f"{call}/inputs/{portable}/")
        feed = {spec.name: given[spec.name].astype(dtype_of(spec)) for spec in inputs}
        passed &= check_outputs(
            dict(zip(names, infer(feed), strict=True)),
            stored_under(stored, f"{call}/outputs/{file}/"),
            stored_under(stored, f"{call}/float/{portable}/"),
        )
        if native:
            passed &= check_kernels(file, feed, list(stored[f"{call}/kernels/{file}"]), threads)
        ms, float_ms = time_in_turns([infer, in_float], feed)
        print(f"  Time: {ms:.2f} ms, {float_ms / ms:.2f}x as fast as {fused}.")
    return passed


def check(arguments: argparse.Namespace) -> None:
    """Every delivered model, or only the native ones."""
    if arguments.samples or arguments.save:
        sys.exit("Error: --check has a sample of its own, and saves nothing. Run it alone.")
    report = json.loads(Path(beside_script("report.json")).read_bytes())
    if report["options"].get("include_samples") is False:
        sys.exit("Error: --check needs a stored sample, but the job's include_samples was false.")
    kinds = [arguments.native]
    if report["summary"]["native"]:
        kinds.append(True)
    portable = models_to_run(report, False, None)
    files = {file: None for kind in kinds for file in models_to_run(report, kind, arguments.part)}
    threads = arguments.threads or report["environment"]["threads"]
    with np.load(beside_script("check.npz")) as stored:
        failed = [
            file for file in files if not check_file(file, file not in portable, stored, threads)
        ]
    if failed:
        sys.exit(f"The check failed for {', '.join(failed)}. Do not deploy that here.")
    print("The check passed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="?", type=Path, help="an .npz; by default made-up inputs")
    parser.add_argument("--native", action="store_true", help="run on the native kernels")
    parser.add_argument(
        "--check", action="store_true", help="hold the models to the job's outputs, and time them"
    )
    parser.add_argument("--part", metavar="FILE", help="run only this part of a model in several")
    parser.add_argument(
        "--threads",
        type=int,
        default=0,
        help="by default one for each core, or the job's in a check",
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the outputs to an .npz")
    try:
        arguments = parser.parse_args()
        (check if arguments.check else run)(arguments)
    except Exception as error:  # The runtime's exception classes share no narrower base.
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
