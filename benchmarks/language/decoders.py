"""One way to drive a decoder, for ONNX Runtime and for llama.cpp. All run one sequence."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from benchmarks.zoo.folder import Arrays
from benchmarks.zoo.runners import Candidate

Logits = NDArray[np.float32]


class Decoder(Protocol):
    megabytes: float

    def restart(self) -> None: ...

    def feed(self, tokens: Sequence[int]) -> Logits:
        """Those of the last token. They are valid until the next call."""


class OnnxDecoder:
    """An export of ONNX Runtime GenAI, with one buffer for each past and its present."""

    def __init__(self, candidate: Candidate, cache_shape: Sequence[int], threads: int) -> None:
        self.session, self.megabytes = candidate.session(threads), candidate.megabytes
        self._binding, self._length = self.session.io_binding(), 0
        self._binding.bind_output("logits")
        names = (each.name for each in self.session.get_inputs())
        self.caches = {n: np.zeros(cache_shape, np.float32) for n in names if n.startswith("past")}
        for name, cache in self.caches.items():
            shared = ort.OrtValue.ortvalue_from_numpy(cache)
            self._binding.bind_ortvalue_input(name, shared)
            self._binding.bind_ortvalue_output(present_of(name), shared)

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


class GrowingDecoder:
    """An export of Optimum, where each call returns a longer cache for the next."""

    def __init__(self, candidate: Candidate, threads: int) -> None:
        self.session, self.megabytes = candidate.session(threads), candidate.megabytes
        self._inputs = {each.name for each in self.session.get_inputs()}
        self.restart()

    def restart(self) -> None:
        self._cache, self._length = empty_cache(self.session), 0

    def feed(self, tokens: Sequence[int]) -> Logits:
        start, self._length = self._length, self._length + len(tokens)
        offered = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, self._length), np.int64),
            "position_ids": np.arange(start, self._length, dtype=np.int64)[None],
        }
        feed = {name: array for name, array in offered.items() if name in self._inputs}
        outputs = ["logits", *map(present_of, self._cache)]
        logits, *presents = self.session.run(outputs, feed | self._cache)
        self._cache = dict(zip(self._cache, presents, strict=True))
        return np.asarray(logits[0, -1])


def empty_cache(session: Any) -> Arrays:
    """A past is shaped [batch, heads, tokens, width]."""
    pasts = (each for each in session.get_inputs() if each.name.startswith("past"))
    return {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), np.float32) for x in pasts}


def present_of(past: str) -> str:
    return past.replace("past_key_values", "present")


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
