"""The one place that opens ONNX Runtime sessions."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import onnxruntime as ort
from numpy.typing import NDArray

from fusewright.optimizer.errors import GpuOutOfMemoryError
from fusewright.optimizer.process.resources import available_cores
from fusewright.optimizer.process.timing_lock import TIMING_LOCK
from fusewright.optimizer.runtimes.calls import Buffers, Call
from fusewright.optimizer.runtimes.loop_watch import EndlessRunError, LoopWatch

Feed = Mapping[str, NDArray[Any]]
# An output is an array, or a list or dict of them for ONNX's sequence and map types.
Outputs = dict[str, Any]
Providers = Mapping[str, Mapping[str, object]]
"""Execution providers in the order of preference, with their options."""

CPU_PROVIDER = "CPUExecutionProvider"
_FATAL_ONLY = 4
_ALLOCATION_FAILURE = re.compile(r"Failed to allocate memory|bad_alloc")
# An arena words it alike on every device. But Linux overcommits, so the host's seldom fails.
_GPU_ALLOCATION_FAILURE = re.compile(
    r"Failed to allocate memory for requested buffer|is smaller than requested bytes"
    r"|out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC(ATION)?_FAILED"
)
_STATUS_PREFIX = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")


class RuntimeRefusalError(Exception):
    """A runtime could not load or run a model."""


class EndlessLoopError(RuntimeRefusalError):
    """A Loop kept a run from ending."""


@dataclass(frozen=True)
class KernelCall:
    """One execution of one node, as the runtime's profile tells it."""

    node: str
    op_type: str
    milliseconds: float
    provider: str = ""
    run: int = 0
    """How many runs of the session came before it."""


class Runner(Protocol):
    """A model that is open in some runtime."""

    works_on_caller: bool
    """Whether the calling thread does all of the work, so that its CPU time is the latency."""

    def run(self, feed: Feed, outputs: Sequence[str] | None = None) -> Outputs: ...

    def run_bare(self, feed: Feed) -> None: ...

    def kernel_calls(self) -> list[KernelCall]: ...


def shapes_of(feed: Feed) -> dict[str, list[int]]:
    return {name: list(array.shape) for name, array in feed.items()}


class Session:
    """A saved model in ONNX Runtime, with the options that a user gets by default.

    `threads` defaults to all cores, which suits everything but timing. Raises
    RuntimeRefusalError, or MemoryError or GpuOutOfMemoryError where the runtime ran out of memory.
    """

    def __init__(
        self,
        path: Path,
        *,
        threads: int | None = None,
        optimize: bool = True,
        ops_library: Path | None = None,
        profile_in: Path | None = None,
        settings: Mapping[str, str] | None = None,
        providers: Providers | None = None,
    ) -> None:
        TIMING_LOCK.wait()
        self.threads = threads or available_cores()
        self.works_on_caller = self.threads == 1 and not providers
        self._is_on_gpu = bool(providers)
        providers = {**(providers or {}), CPU_PROVIDER: {}}
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = _FATAL_ONLY
        # An idle session's threads would spin, and slow down whatever runs next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for key, value in (settings or {}).items():
            options.add_session_config_entry(key, value)
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if profile_in:
            options.enable_profiling = True
            options.profile_file_prefix = str(profile_in / "profile")
        with _translated_errors(self._is_on_gpu):
            if ops_library:
                options.register_custom_ops_library(str(ops_library))
            self._session = ort.InferenceSession(
                path, options, providers=list(providers.items()), enable_fallback=False
            )
        # A provider whose libraries are missing is only logged, and the CPU takes its place.
        if missing := [name for name in providers if name not in self._session.get_providers()]:
            raise RuntimeRefusalError(f"The provider {missing[0]} did not start.")
        self._watch = LoopWatch(path)
        self._timed_feeds: set[int] = set()
        self._bindings: dict[int, ort.IOBinding] = {}
        self.output_names: list[str] = [output.name for output in self._session.get_outputs()]

    def interface(self) -> tuple[list[ort.NodeArg], list[ort.NodeArg]]:
        return self._session.get_inputs(), self._session.get_outputs()

    def run(self, feed: Feed, outputs: Sequence[str] | None = None) -> Outputs:
        TIMING_LOCK.wait()
        names = self.output_names if outputs is None else list(outputs)
        with _translated_errors(self._is_on_gpu):
            results = self._watch.run(partial(self._session.run, names, feed), feed)
        return dict(zip(names, results, strict=True))

    def run_bare(self, feed: Feed) -> None:
        """For timing: the call that a user makes, with nothing of ours around it."""
        if self._watch.loops and id(feed) not in self._timed_feeds:
            self.run(feed)  # Watched, in place of the first warm-up.
            self._timed_feeds.add(id(feed))
        elif isinstance(feed, Call) and feed.buffers:
            if id(feed) not in self._bindings:
                self._bindings[id(feed)] = self._bound(feed, feed.buffers)
            self._session.run_with_iobinding(self._bindings[id(feed)])
        else:
            try:
                self._session.run(None, feed)
            except Exception:
                with _translated_errors(self._is_on_gpu):
                    raise

    def _bound(self, feed: Feed, buffers: Buffers) -> ort.IOBinding:
        binding = self._session.io_binding()
        for name in feed.keys() - {name for name, _ in buffers}:
            binding.bind_cpu_input(name, feed[name])
        for name in set(self.output_names) - {output for _, output in buffers}:
            binding.bind_output(name)
        for (name, output), buffer in buffers.items():
            shared = ort.OrtValue.ortvalue_from_numpy(buffer)
            binding.bind_ortvalue_input(name, shared)
            binding.bind_ortvalue_output(output, shared)
        return binding

    def kernel_calls(self) -> list[KernelCall]:
        """End the profile that `profile_in` began, and return every call since, in order."""
        path = Path(self._session.end_profiling())
        # The runtime escapes neither control characters nor stray bytes in node names.
        events = json.loads(path.read_text("utf-8", "replace"), strict=False)
        path.unlink()
        suffix = "_kernel_time"
        starts = sorted(event["ts"] for event in events if event["name"] == "model_run")
        return [
            KernelCall(
                event["name"][: -len(suffix)],
                event["args"]["op_name"],
                event["dur"] / 1e3,
                event["args"].get("provider", ""),
                bisect_right(starts, event["ts"]) - 1,
            )
            for event in events
            if event["cat"] == "Node" and event["name"].endswith(suffix)
        ]


@contextmanager
def _translated_errors(is_on_gpu: bool) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except EndlessRunError as error:
        raise EndlessLoopError(str(error)) from None
    except Exception as error:  # The runtime's exception classes share no narrower base.
        message = _STATUS_PREFIX.sub("", str(error)).strip()
        if is_on_gpu and _GPU_ALLOCATION_FAILURE.search(message):
            raise GpuOutOfMemoryError(
                "The GPU ran out of memory. Time at smaller shapes, send smaller samples, or free "
                "the GPU of other work, which nvidia-smi lists. More memory on the host will not "
                "help."
            ) from error
        if _ALLOCATION_FAILURE.search(message):
            raise MemoryError(message) from error
        raise RuntimeRefusalError(message) from error
