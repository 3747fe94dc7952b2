"""What a user makes of a model with today's tools."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx

from benchmarks.zoo.folder import Arrays, ModelFolder, derived, read_samples, staged
from benchmarks.zoo.verdict import describe_machine

PER_CHANNEL_OPSET = 13


@dataclass(frozen=True)
class Task:
    source: Path
    target: Path
    feeds: list[Arrays]
    is_transformer: bool


@dataclass(frozen=True)
class Peer:
    name: str
    make: Callable[[Task], None]
    suffix: str = ".onnx"
    transformers_only: bool = False

    def path(self, folder: ModelFolder) -> Path:
        return folder.peers / f"{self.name}{self.suffix}"

    def error_path(self, folder: ModelFolder) -> Path:
        return folder.peers / f"{self.name}.error"

    def build(self, folder: ModelFolder, is_transformer: bool) -> None:
        feeds, _ = read_samples(folder.calibration)
        with staged(self.path(folder)) as target:
            self.make(Task(folder.model, target, feeds, is_transformer))


class _Reader:
    """ONNX Runtime's CalibrationDataReader protocol."""

    def __init__(self, feeds: list[Arrays]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Arrays | None:
        return next(self._feeds, None)


def _slim(source: Path, target: Path) -> None:
    import onnxslim

    model = onnxslim.slim(onnx.load(source))
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    if opset < PER_CHANNEL_OPSET:
        model = onnx.version_converter.convert_version(model, PER_CHANNEL_OPSET)
    onnx.save(model, target)


@contextmanager
def _scratch_model(source: Path, prepare: Callable[[Path, Path], object]) -> Iterator[Path]:
    """ONNX Runtime's quantizer writes beside its input, so that gets a folder of its own."""
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)  # Or it warns of every weight that is an input.
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, source.name)
        prepare(source, path)
        yield path


def dynamic_int8(source: Path, target: Path, **settings: object) -> None:
    """One call of `quantize_dynamic`, on subgraphs too."""
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # It names every node.
    # Shape inference does not see past the runtime's own ops.
    extra = {"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT}
    # Given a path, it would write beside it.
    quantize_dynamic(onnx.load(source), target, extra_options=extra, **settings)


def kept_dynamic_int8(source: Path, work: Path, **settings: object) -> Path:
    """With 7-bit weights on AVX2 without VNNI, where 8 saturate and would ruin the peer."""
    machine = describe_machine()
    saturates = "avx2" in machine and "vnni" not in machine
    path = work / f"{source.stem}.dynamic{7 if saturates else 8}.onnx"
    settings["reduce_range"] = saturates
    return derived(source, path, lambda model, target: dynamic_int8(model, target, **settings))


def _onnxslim(task: Task) -> None:
    _slim(task.source, task.target)


def _ort_default(task: Task) -> None:
    from onnxruntime.quantization import quantize_static

    with _scratch_model(task.source, shutil.copyfile) as model:
        quantize_static(model, task.target, _Reader(task.feeds))


def _ort_7bit(task: Task) -> None:
    from onnxruntime.quantization import QuantType, quantize_static

    with _scratch_model(task.source, _slim) as model:
        quantize_static(
            model,
            task.target,
            _Reader(task.feeds),
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
        )


def _ort_dynamic(task: Task) -> None:
    from onnxruntime.quantization import quantize_dynamic

    with _scratch_model(task.source, _slim) as model:
        quantize_dynamic(
            model, task.target, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
        )


def _openvino_int8(task: Task) -> None:
    import nncf
    import openvino

    quantized = nncf.quantize(
        openvino.Core().read_model(task.source),
        nncf.Dataset(task.feeds),
        subset_size=len(task.feeds),
        model_type=nncf.ModelType.TRANSFORMER if task.is_transformer else None,
    )
    openvino.save_model(quantized, task.target, compress_to_fp16=False)


PEERS = {
    peer.name: peer
    for peer in (
        Peer("onnxslim", _onnxslim),
        Peer("ort_default", _ort_default),
        Peer("ort_7bit", _ort_7bit),
        Peer("ort_dynamic", _ort_dynamic, transformers_only=True),
        Peer("openvino_int8", _openvino_int8, suffix=".xml"),
    )
}
