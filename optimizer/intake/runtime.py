"""Asks ONNX Runtime whether a model loads and runs, and puts its answer in a user's terms."""

import math
import re
from functools import cached_property
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from fusewright.optimizer.errors import BadInputError, InvalidModelError, UnsupportedModelError
from fusewright.optimizer.graph.loops import loops_of
from fusewright.optimizer.intake.uploads import UserFile
from fusewright.optimizer.runtimes.session import (
    EndlessLoopError,
    Feed,
    Outputs,
    RuntimeRefusalError,
    Session,
)
from fusewright.optimizer.workload.model import SourceModel

# The runtime's own source file and line, and the C++ signature that follows them.
_SOURCE_PLACE = re.compile(
    r"\S+\.(?:cc|cpp|h):\d+ (?:[^\n(]{0,200}?onnxruntime::[^\s(]+\(.*?\)(?: const)?"
    r"(?: \[with .*?\])? (?!const)|\w+ )?"
)
_STANDARD_OPS = "Export the model with standard ONNX ops in its place."
_UNSUPPORTED = {
    r"not a registered function/op|No Op registered for|No opset import for": (
        "an op",
        _STANDARD_OPS,
    ),
    r"Could not find an implementation|Failed to find kernel|Kernel not found|MLDataType for": (
        "an op, or a data type or opset for it,",
        "Export the model in float32 with opset 7 or later, or replace that op.",
    ),
    r"Unsupported model IR version|only \*guarantees\* support": (
        "an ONNX version",
        "Export the model with an older opset and IR version.",
    ),
    r"not supported": ("a feature", "Export the model without it."),
}


def check_loads(path: Path, file: UserFile) -> None:
    try:
        Session(path)
    except RuntimeRefusalError as error:
        raise _load_refusal(_plain_reason(error, path), file) from None


def check_ends(model: ir.Model, file: UserFile) -> None:
    """Refuse what the graph alone shows to be endless. `DryRun` finds the rest."""
    for loop in loops_of(model):
        if loop.is_endless:
            rounds = loop.certain_rounds
            count = "it has no trip count"
            if math.isfinite(rounds):
                count = f"a run takes {rounds:.1e} rounds of it"
            raise file.refusal(
                f"has a {loop} that never ends: its condition never changes, and {count}. "
                "Export the model with a condition that ends the Loop, or a smaller trip count."
            )


class DryRun:
    """Runs the user's model on candidate inputs. The session opens on first use."""

    def __init__(self, source: SourceModel) -> None:
        self._source = source

    @cached_property
    def _session(self) -> Session:
        return Session(self._source.path, optimize=False)

    @cached_property
    def has_loops(self) -> bool:
        return bool(loops_of(self._source.model))

    def run(self, feed: Feed, subject: str = "the inputs that were tried") -> Outputs | str:
        """The outputs, or the runtime's reason for giving none. Raises where it does not end."""
        try:
            return self._session.run(self._source.completed(feed), self._source.outputs)
        except EndlessLoopError as error:
            raise InvalidModelError(
                f"'{self._source.file_name}' does not end on {subject}. {error} "
                "Or send only samples on which it ends."
            ) from None
        except RuntimeRefusalError as error:
            return _plain_reason(error, self._source.path)

    def objection(self, feed: Feed) -> str | None:
        result = self.run(feed)
        return result if isinstance(result, str) else None


def _load_refusal(reason: str, file: UserFile) -> BadInputError:
    if locale := re.search(r"Failed to construct locale with name:([^:]*)", reason):
        return UnsupportedModelError(
            f"{file} normalizes text in the locale '{locale[1]}', which this machine lacks. "
            "Install it (`locale-gen`), or export the model with the locale 'C.UTF-8'."
        )
    for pattern, (what, fix) in _UNSUPPORTED.items():
        if re.search(pattern, reason):
            return UnsupportedModelError(
                f"{file} uses {what} that ONNX Runtime {ort.__version__} lacks: {reason}. {fix}"
            )
    return file.refusal(f"does not load in ONNX Runtime: {reason}. Export the model again.")


def _plain_reason(error: RuntimeRefusalError, path: Path) -> str:
    reason = str(error).replace(f"Load model from {path} failed:", "")
    reason = reason.replace("Non-zero status code returned while running", "In the")
    reason = reason.replace(" Name:''", "").replace("Status Message: ", "")
    reason = _SOURCE_PLACE.sub("", reason.replace(f"{path.parent}/", ""))
    return " ".join(reason.replace(str(path.parent), ".").split())[:600].rstrip(". ")
