"""OpenVINO on this CPU. Importing this raises ImportError where the extra is not installed."""

import importlib
import re
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from fusewright.optimizer.process.resources import available_cores
from fusewright.optimizer.process.timing_lock import TIMING_LOCK
from fusewright.optimizer.runtimes.environment import cpu_name
from fusewright.optimizer.runtimes.runtime import Runtime, SessionOptions
from fusewright.optimizer.runtimes.session import (
    Feed,
    KernelCall,
    Outputs,
    Runner,
    RuntimeRefusalError,
)

_TELEMETRY = "openvino_telemetry"
_ALLOCATION_FAILURE = re.compile(r"Failed to allocate|bad_alloc")
_SOURCE_PLACE = re.compile(r"(Exception from|Check '.*?' failed at) \S+:\d+:")


def _import_without_telemetry() -> Any:
    """Importing it sends an event. Where its telemetry package is missing, it uses a stub."""
    modules: dict[str, Any] = sys.modules
    modules.setdefault(_TELEMETRY, None)
    try:
        return importlib.import_module("openvino")
    finally:
        if modules[_TELEMETRY] is None:
            del modules[_TELEMETRY]


_openvino = _import_without_telemetry()


class OpenVino(Runtime):
    has_plain_mode = False

    def describe(self) -> str:
        return f"OpenVINO {_openvino.get_version().partition('-')[0]} on {cpu_name()}"

    def open(self, path: Path, **how: Unpack[SessionOptions]) -> Runner:
        threads = how.get("threads") or available_cores()
        return _Request(path, threads, profiles=how.get("profile_in") is not None)


class _Request:
    """A model compiled as it is saved, dynamic axes included."""

    works_on_caller = False

    def __init__(self, path: Path, threads: int, profiles: bool) -> None:
        TIMING_LOCK.wait()
        config = {
            "INFERENCE_NUM_THREADS": threads,
            # Some CPUs would get bfloat16 or float16, whatever the model says.
            "INFERENCE_PRECISION_HINT": "f32",
            # Or every job on a host would crowd onto its first core.
            "ENABLE_CPU_PINNING": False,
            "PERF_COUNT": profiles,
        }
        with _translated_errors():
            compiled = _openvino.Core().compile_model(str(path), "CPU", config)
            self._request = compiled.create_infer_request()
        self._one_at_a_time = threading.Lock()
        self._inputs = {name for port in compiled.inputs for name in port.get_names()}
        self._outputs = {name: port for port in compiled.outputs for name in port.get_names()}
        self._calls: list[KernelCall] | None = [] if profiles else None

    def run(self, feed: Feed, outputs: Sequence[str] | None = None) -> Outputs:
        TIMING_LOCK.wait()
        with self._one_at_a_time, _translated_errors():
            results = self._request.infer(self._known(feed))
        if self._calls is not None:
            run = self._calls[-1].run + 1 if self._calls else 0
            self._calls += (
                KernelCall(x.node_name, x.node_type, 1e3 * x.real_time.total_seconds(), run=run)
                for x in self._request.profiling_info
            )
        names = self._outputs if outputs is None else outputs
        if missing := [name for name in names if name not in self._outputs]:
            raise RuntimeRefusalError(f"OpenVINO lost the output '{missing[0]}'.")
        return {name: results[self._outputs[name]] for name in names}

    def run_bare(self, feed: Feed) -> None:
        self._request.infer(self._known(feed))

    def kernel_calls(self) -> list[KernelCall]:
        """OpenVINO tells only each kernel's mean time so far, so that stands for each call."""
        return self._calls or []

    def _known(self, feed: Feed) -> dict[str, Any]:
        """It drops the inputs that nothing reads."""
        return {name: array for name, array in feed.items() if name in self._inputs}


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Its exception classes share no narrower base.
        message = " ".join(_SOURCE_PLACE.sub("", str(error)).split())
        if _ALLOCATION_FAILURE.search(message):
            raise MemoryError(message) from error
        # A failed conversion lists every node, and ends in a summary.
        raise RuntimeRefusalError(message.rpartition("Summary: -- ")[2][:600]) from error
