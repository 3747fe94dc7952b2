"""The peak memory of loading a model and running it, measured in a process of its own.

The figure leaves out the interpreter and the runtime's code, which every model pays alike.
"""

import pickle
import subprocess
import sys
from pathlib import Path

from optimizer.measure.session import Feed, Session

_STATUS = Path("/proc/self/status")
_RUNS = 3


def peak_memory_mb(path: Path, feed: Feed, threads: int, ops_library: Path | None) -> float | None:
    """None on a system without /proc, or if the process could not run."""
    if not _STATUS.exists():
        return None
    request = pickle.dumps((path, dict(feed), threads, ops_library))
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, input=request, capture_output=True, check=False)
    return float(done.stdout) if done.returncode == 0 else None


def _resident_mb(field: str) -> float:
    line = next(line for line in _STATUS.read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def _measure_here() -> float:
    path, feed, threads, ops_library = pickle.load(sys.stdin.buffer)
    before = _resident_mb("VmRSS")
    session = Session(path, threads=threads, ops_library=ops_library)
    for _ in range(_RUNS):
        session.run(feed)
    return _resident_mb("VmHWM") - before


if __name__ == "__main__":
    print(_measure_here())
