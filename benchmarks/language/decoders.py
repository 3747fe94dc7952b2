"""One way to drive a decoder, for ONNX Runtime and for llama.cpp. All run one sequence."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Decoder(Protocol):
    megabytes: float

    def restart(self) -> None: ...

    def feed(self, tokens: Sequence[int]) -> Logits:
        """Those of the last token. They are valid until the next call."""


class OnnxDecoder:
    """An export of ONNX Runtime GenAI, with one buffer for each past and its present."""

    def __init__(
        self, path: Path, cache_shape: Sequence[int], threads: int, library: Path | None = None
    ) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        # An idle session's threads would spin while the next one is timed.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if library:
            options.register_custom_ops_library(str(library))
        self.session = ort.InferenceSession(path, options)
        self.megabytes = sum(f.stat().st_size for f in path.parent.glob(path.name + "*")) / 1e6
        self._binding, self._length = self.session.io_binding(), 0
        self._binding.bind_output("logits")
        names = (each.name for each in self.session.get_inputs())
        self.caches = {n: np.zeros(cache_shape, np.float32) for n in names if n.startswith("past")}
        for name, cache in self.caches.items():
            shared = ort.OrtValue.ortvalue_from_numpy(cache)
            self._binding.bind_ortvalue_input(name, shared)
            self._binding.bind_ortvalue_output(name.replace("past_key_values", "present"), shared)

    def restart(self) -> None:
        self._length = 0

    def feed(self, tokens: Sequence[int]) -> Logits:
        self._length += len(tokens)
        ids, mask = np.array([tokens], np.int64), np.ones((1, self._length), np.int64)
        self._binding.bind_cpu_input("input_ids", ids)
        self._binding.bind_cpu_input("attention_mask", mask)
        self._binding.bind_output("logits")
        self.session.run_with_iobinding(self._binding)
        return np.asarray(self._binding.get_outputs_as_ortvaluevector()[0].numpy()[0, -1])


class LlamaDecoder:
    """Through the C API, so that no sampler and no copy of the logits is timed."""

    def __init__(self, path: Path, slots: int, threads: int, flash_attention: bool) -> None:
        self._api = api = llama_api()
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        if not model:
            raise SystemExit(f"llama.cpp cannot load {path}.")
        settings = api.llama_context_default_params()
        settings.n_ctx = settings.n_batch = slots
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash_attention)
        self._context = api.llama_init_from_model(model, settings)
        self._words = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self.megabytes = path.stat().st_size / 1e6

    def restart(self) -> None:
        self._api.llama_memory_clear(self._api.llama_get_memory(self._context), False)

    def feed(self, tokens: Sequence[int]) -> Logits:
        api, ids = self._api, (ctypes.c_int32 * len(tokens))(*tokens)
        if status := api.llama_decode(self._context, api.llama_batch_get_one(ids, len(tokens))):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(api.llama_get_logits_ith(self._context, -1), (self._words,))


def llama_api() -> Any:
    """Imported late, since only this peer needs it."""
    import llama_cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    return llama_cpp
