"""Run the optimized model that lies beside this script. Needs only onnxruntime and NumPy.

A model for OpenVINO or TensorRT runs there if that is installed. Otherwise it runs on the CPU, with
settings that keep its arithmetic exact.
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
Feed = dict[str, Any]


def read_report() -> dict[str, Any]:
    report = HERE / "report.json"
    return json.loads(report.read_bytes()) if report.is_file() else {}


def open_session(native: bool, threads: int, target: str) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    if native:
        options.register_custom_ops_library(beside_script("libfusewright_ops.so"))
    model = beside_script("model.native.onnx" if native else "model.onnx")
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


def in_openvino(outputs: list[str], threads: int) -> Callable[[Feed], list[Any]] | None:
    """None where it is not installed."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault("openvino_telemetry", None)  # It then sends nothing.
    try:
        import openvino
    except ImportError:
        return None
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(beside_script("model.onnx"), "CPU", config)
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


def made_up_feed(inputs: list[ort.NodeArg]) -> Feed:
    """Noise for floats and ones for the rest, at the shapes that the job timed."""
    report = read_report()
    timed = [each["shapes"] for each in report.get("shapes", [])] or report.get("sample_shapes")
    feed: Feed = {}
    for spec in inputs:
        smallest = [size if isinstance(size, int) else 1 for size in spec.shape]
        shape = timed[0].get(spec.name, smallest) if timed else smallest
        dtype = dtype_of(spec)
        if dtype.kind == "f":
            feed[spec.name] = np.random.default_rng(0).random(shape).astype(dtype)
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
    target = read_report().get("options", {}).get("target", "cpu")
    session = open_session(arguments.native, arguments.threads, target)
    inputs, names = session.get_inputs(), [output.name for output in session.get_outputs()]
    feeds = read_feeds(arguments.samples, inputs) if arguments.samples else [made_up_feed(inputs)]
    compiled = in_openvino(names, arguments.threads) if target == "openvino" else None
    infer = compiled or (lambda feed: session.run(None, feed))
    if target != "cpu":
        runtime = "OpenVINO" if compiled else f"ONNX Runtime's {session.get_providers()[0]}"
        print(f"Running a model for {target} in {runtime}.")
        print("Its time says nothing of the target, unless that is this runtime on this machine.")

    for name, value in zip(names, infer(feeds[0]), strict=True):
        array = np.asarray(value)
        print(f"{name}: {array.dtype} {list(array.shape)}, starting {array.ravel()[:5]}")
    results, seconds = [], []
    for feed in feeds:
        start = time.perf_counter()
        outputs = infer(feed)
        seconds.append(time.perf_counter() - start)
        if arguments.save:
            results.append(outputs)
    source = (
        f"{len(feeds)} sample{'s' * (len(feeds) > 1)}" if arguments.samples else "made-up inputs"
    )
    print(f"Ran {source}: {1e3 * np.median(seconds):.2f} ms a run.")
    if arguments.save:
        save_outputs(arguments.save, dict(zip(names, zip(*results, strict=True), strict=True)))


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
    parser.add_argument("--native", action="store_true", help="run model.native.onnx")
    parser.add_argument("--threads", type=int, default=0, help="by default one for each core")
    parser.add_argument("--save", type=Path, metavar="FILE", help="write the outputs to an .npz")
    try:
        run(parser.parse_args())
    except Exception as error:  # The runtime's exception classes share no narrower base.
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
