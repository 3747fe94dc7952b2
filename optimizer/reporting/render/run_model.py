"""Run the optimized model that lies beside this script. Needs only onnxruntime and NumPy.

A model for OpenVINO or TensorRT runs there if that is installed. Otherwise it runs on the CPU, with
settings that keep its arithmetic exact. Each part of a model in several runs by itself, and each
phase of a decoder once: this script generates no text.
"""

import argparse
import json
import os
import sys
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

# ONNX Runtime reads this when it is imported, and sends telemetry without it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime as ort

HERE = Path(__file__).resolve().parent
TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"
OUTPUTS_SHOWN = 8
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


def open_session(native: bool, threads: int, target: str, file: str = "") -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    if native:
        options.register_custom_ops_library(beside_script("libfusewright_ops.so"))
    model = beside_script(file or ("model.native.onnx" if native else "model.onnx"))
    listed = ort.get_available_providers() if target == "tensorrt" else []
    # With no precision flag, TensorRT keeps each tensor's type, as it did in the job.
    gpu = [name for name in (TENSORRT, CUDA) if name in listed]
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", nargs="?", type=Path, help="an .npz; by default made-up inputs")
    parser.add_argument("--native", action="store_true", help="run on the native kernels")
    parser.add_argument("--part", metavar="FILE", help="run only this part of a model in several")
    parser.add_argument("--threads", type=int, default=0, help="by default one for each core")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the outputs to an .npz")
    try:
        run(parser.parse_args())
    except Exception as error:  # The runtime's exception classes share no narrower base.
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
