"""A model file as a function from a feed to its outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.zoo.folder import Array, Arrays

Runner = Callable[[Arrays], list[Array]]


@dataclass(frozen=True)
class Candidate:
    path: Path
    ops_library: Path | None = None

    def load(self, example: Arrays, threads: int) -> Runner:
        if self.path.suffix == ".xml":
            return _in_openvino(self.path, example, threads)
        return _in_onnxruntime(self.path, self.ops_library, threads)


def _in_onnxruntime(path: Path, ops_library: Path | None, threads: int) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # An idle session's threads would spin, and slow down the next candidate.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3
    if ops_library:
        options.register_custom_ops_library(str(ops_library.resolve()))
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda feed: list(session.run(None, feed))


def _in_openvino(path: Path, example: Arrays, threads: int) -> Runner:
    """Compiled for fixed shapes, where OpenVINO is fastest."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in example.items()})
    # Without the hint, layers that stay in float would drop to bfloat16 on some CPUs.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True).to_tuple())
