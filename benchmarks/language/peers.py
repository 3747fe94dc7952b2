"""Quantizes the float model with each peer's own tool. A file that is there already is kept."""

import ctypes
from pathlib import Path

import onnx
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from benchmarks.language.decoders import llama_api

_BLOCK, _INT8_ACCURACY = 32, 4


def dynamic_int8(source: Path, work: Path) -> Path:
    if not (path := work / "dynamic.onnx").exists():
        # Shape inference does not see past the runtime's own ops.
        extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(source, path, per_channel=True, extra_options=extra)
    return path


def matmul_nbits(source: Path, bits: int, work: Path) -> Path:
    if not (path := work / f"nbits{bits}.onnx").exists():
        quantizer = MatMulNBitsQuantizer(
            onnx.load(source), bits, _BLOCK, is_symmetric=True, accuracy_level=_INT8_ACCURACY
        )
        quantizer.process()
        quantizer.model.save_model_to_file(str(path), use_external_data_format=True)
    return path


def gguf(source: Path, form: str, work: Path) -> Path:
    if not (path := work / f"{form}.gguf").exists():
        api = llama_api()
        settings = api.llama_model_quantize_default_params()
        settings.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{form}")
        if api.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(settings)):
            raise SystemExit(f"llama.cpp cannot quantize {source}.")
    return path
