"""Quantizes the float model with each peer's own tool. A file that is there already is kept."""

import ctypes
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx

from benchmarks.language.decoders import Decoder, LlamaDecoder, llama_api
from benchmarks.language.export import Export
from benchmarks.zoo.folder import derived
from benchmarks.zoo.peers import kept_dynamic_int8
from benchmarks.zoo.runners import Candidate

DYNAMIC = "dynamic INT8"
NBITS = {bits: f"MatMulNBits in {bits} bits" for bits in (8, 4)}
LLAMA = {form: f"llama.cpp {form}" for form in ("Q8_0", "Q4_0")}
_BLOCK, _INT8_ACCURACY = 32, 4


def openers(
    export: Export, gguf: Path | None, work: Path, slots: int, threads: int
) -> dict[str, Callable[[], Decoder]]:
    """Each makes its peer in `work`, and loads it. llama.cpp needs the float model as `gguf`."""

    def dynamic() -> Decoder:
        path = kept_dynamic_int8(export.model, work, per_channel=True)
        return export.decoder(Candidate(path), slots, threads)

    def in_blocks(bits: int) -> Decoder:
        path = derived(export.model, work / f"nbits{bits}.onnx", partial(_matmul_nbits, bits))
        return export.decoder(Candidate(path), slots, threads)

    def in_llama(source: Path, form: str, flash: bool) -> Decoder:
        path = derived(source, work / f"{form}.gguf", partial(_gguf, form))
        return LlamaDecoder(path, slots, threads, flash)

    found: dict[str, Callable[[], Decoder]] = {DYNAMIC: dynamic}
    for bits, name in NBITS.items():
        found[name] = partial(in_blocks, bits)
    if gguf:
        for form, name in LLAMA.items():
            # Which is faster depends on the CPU and on the phase.
            found[name] = partial(in_llama, gguf, form, False)
            found[f"{name} with flash attention"] = partial(in_llama, gguf, form, True)
    return found


def _matmul_nbits(bits: int, source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.WARNING)  # It names every node.
    quantizer = MatMulNBitsQuantizer(
        onnx.load(source), bits, _BLOCK, is_symmetric=True, accuracy_level=_INT8_ACCURACY
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(target), use_external_data_format=True)


def _gguf(form: str, source: Path, target: Path) -> None:
    api = llama_api()
    settings = api.llama_model_quantize_default_params()
    settings.ftype = getattr(api, f"LLAMA_FTYPE_MOSTLY_{form}")
    if api.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)):
        raise SystemExit(f"llama.cpp cannot quantize {source}.")
