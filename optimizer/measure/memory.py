"""The peak memory of loading a model and running it, each in a process of its own.

The figure leaves out the interpreter and the imports, which every model pays alike.
"""

import multiprocessing
import pickle
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.runtimes.session import Feed

Model = tuple[Path, Path | None]
"""A model, and the library of kernels that it needs."""

_STATUS = Path("/proc/self/status")
_RUNS = 2


def peak_memory_mb(
    models: Sequence[Model], feed: Feed, threads: int, runtime: Runtime = CPU
) -> list[float | None]:
    """None on a system without /proc, or for a model whose process could not run."""
    peaks: list[float | None] = []
    if _STATUS.exists():
        request = pickle.dumps((models, dict(feed), threads, runtime))
        command = [sys.executable, "-P", "-m", __name__]
        done = subprocess.run(command, input=request, capture_output=True, check=False)
        peaks += map(float, done.stdout.split())
    return peaks + [None] * (len(models) - len(peaks))


def _resident_mb(field: str) -> float:
    line = next(line for line in _STATUS.read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def _measure_here(model: Model, feed: Feed, threads: int, runtime: Runtime) -> float:
    before = _resident_mb("VmRSS")
    session = runtime.open(model[0], threads=threads, ops_library=model[1])
    for _ in range(_RUNS):
        session.run(feed)
    return _resident_mb("VmHWM") - before


def _measure_each() -> None:
    """Fork from this clean process, which spares each model the imports."""
    models, *how = pickle.load(sys.stdin.buffer)
    for model in models:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            print(child.submit(_measure_here, model, *how).result(), flush=True)


if __name__ == "__main__":
    _measure_each()
