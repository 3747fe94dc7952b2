"""A model file as a function from a feed to its outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.zoo.folder import Array, Arrays

Runner = Callable[[Arrays], list[Array]]
LIBRARY = "libfusewright_ops.so"


@dataclass(frozen=True)
class Candidate:
    path: Path
    ops_library: Path | None = None

    def load(self, example: Arrays, threads: int) -> Runner:
        if self.path.suffix == ".xml":
            return _in_openvino(self.path, example, threads)
        session = self.session(threads)
        return lambda feed: list(session.run(None, feed))

    def session(self, threads: int) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # An idle session's threads would spin, and slow down the next candidate.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.log_severity_level = 3
        if self.ops_library:
            options.register_custom_ops_library(str(self.ops_library.resolve()))
        return onnxruntime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])

    @property
    def megabytes(self) -> float:
        """With the weights that lie beside it."""
        return sum(f.stat().st_size for f in self.path.parent.glob(self.path.name + "*")) / 1e6


def native_file(portable: Path) -> Path:
    return portable.with_suffix(".native.onnx")


def native_candidate(portable: Path) -> Candidate:
    return Candidate(native_file(portable), portable.with_name(LIBRARY))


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
