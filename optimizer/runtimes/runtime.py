"""What runs a job's models. The runtimes of other targets, in `runtimes/`, derive from this one."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import onnxruntime as ort

from fusewright.optimizer.runtimes.environment import cpu_name
from fusewright.optimizer.runtimes.session import Feed, Runner, Session

if TYPE_CHECKING:  # It loads onnx, which the process that measures memory can spare.
    from fusewright.optimizer.runtimes.shape_profile import ExpectedCalls


class SessionOptions(TypedDict, total=False):
    """As `Session` takes them. Another runtime ignores those that it has no use for."""

    threads: int | None
    optimize: bool
    ops_library: Path | None
    profile_in: Path | None


class Runtime:
    """ONNX Runtime on this CPU, with the options that a user gets by default."""

    is_stand_in = False
    """It computes what the target would, at a speed that says nothing."""
    guides_search = True
    """It opens a model in seconds on this CPU, and can time each of its layers."""
    has_plain_mode = True
    """It can run a graph as written, without optimizations."""
    rounds_float16 = False
    """It computes float16 nodes in float16 on every machine."""
    obstacle = ""
    """Why it takes the place of the target's own runtime, and the fix, where that is known."""

    def describe(self) -> str:
        """The software and the hardware."""
        return f"ONNX Runtime {ort.__version__} on {cpu_name()}"

    def describe_run(self, path: Path, feeds: Sequence[Feed]) -> str:
        """As `describe`, but naming only what really runs this model."""
        return self.describe()

    def expecting(self, calls: "ExpectedCalls", folder: Path, threads: int) -> "Runtime":
        """The same runtime, which may compile for these calls, and keep the results there."""
        return self

    def amended(self, path: Path) -> Path | None:
        """A copy that computes the same, if it runs that in place of a file which it refuses."""
        return None

    def open(self, path: Path, **how: Unpack[SessionOptions]) -> Runner:
        """Raises RuntimeRefusalError."""
        return Session(path, **how)


CPU = Runtime()
