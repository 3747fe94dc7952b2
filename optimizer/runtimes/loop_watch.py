"""Stops a run that a Loop keeps from ending. No other run is timed, however slow it is.

Any model may do so: a Loop that ends on a tolerance can be endless once it is quantized.
"""

import mmap
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import onnxruntime as ort
from numpy.typing import NDArray

if TYPE_CHECKING:
    from fusewright.optimizer.graph.loops import Loop

Result = TypeVar("Result")

# A job takes hundreds of runs, so one that takes such a share of its budget is of no use anyway.
TIME_BUDGET_S: ContextVar[float] = ContextVar("time_budget_s", default=0)
_LEAST_BUDGET_S = 600.0
_SHARE_IF_COUNTED, _SHARE_IF_OPEN = 1 / 10, 1 / 40
_FEW_ROUNDS, _MOST_COUNTED_ROUNDS = 1e4, 1e8
# A node's op_type, as protobuf encodes it. Most models are spared a second parse.
_LOOP_IN_A_FILE = b"\x22\x04Loop"
_RUNNING_LOOP = re.compile(r"running Loop node\. Name:'(.*?)' Status Message", re.DOTALL)


class EndlessRunError(Exception):
    pass


class LoopWatch:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            has_loops = data.find(_LOOP_IN_A_FILE) >= 0
        self.loops = _loops_in(path) if has_loops else []
        self._budget_s = max(TIME_BUDGET_S.get(), _LEAST_BUDGET_S)

    def run(
        self, run: Callable[[ort.RunOptions | None], Result], feed: Mapping[str, NDArray[Any]]
    ) -> Result:
        """Raises EndlessRunError."""
        rounds = {loop: loop.most_rounds(feed) for loop in self.loops}
        suspects = [loop for loop in self.loops if rounds[loop] > _FEW_ROUNDS]
        if not suspects:
            return run(None)
        is_open = max(rounds.values()) > _MOST_COUNTED_ROUNDS
        while True:
            patience_s = self._budget_s * (_SHARE_IF_OPEN if is_open else _SHARE_IF_COUNTED)
            with _terminated_after(patience_s) as options:
                try:
                    return run(options)
                except Exception as error:
                    if not options.terminate:
                        raise
                    running = _RUNNING_LOOP.findall(str(error))
            if culprit := self._culprit(suspects, running):
                raise EndlessRunError(_describe(culprit, rounds[culprit], patience_s))
            # It was slow somewhere else.
            self._budget_s *= 4

    def _culprit(self, suspects: "list[Loop]", running: list[str]) -> "Loop | None":
        """The runtime prefixes the names from a function, and a name may be empty or shared."""
        for name in running:
            alike = [loop for loop in self.loops if loop.name and name.endswith(loop.name)]
            for loop in alike or [loop for loop in self.loops if not loop.name] or suspects:
                if loop in suspects:
                    return loop
        return None


def _loops_in(path: Path) -> "list[Loop]":
    # Importing these takes seconds, which the process that measures memory can mostly spare.
    import onnx_ir as ir

    from fusewright.optimizer.graph.loops import loops_of

    with suppress(ir.serde.SerdeError):  # Intake refuses such a model before it runs.
        return loops_of(ir.load(path, "protobuf"))
    return []


def _describe(loop: "Loop", rounds: float, patience_s: float) -> str:
    cause = "its condition stayed true, and no trip count ends it in time"
    if rounds <= _MOST_COUNTED_ROUNDS:
        cause = f"it may take {rounds:,.0f} rounds"
    return (
        f"The {loop} had not ended after {patience_s:g} s: {cause}. Correct its condition or "
        "give it a smaller trip count. If a run really takes this long, raise time_budget_s."
    )


@contextmanager
def _terminated_after(seconds: float) -> Iterator[ort.RunOptions]:
    """Time in which the process was suspended, or waited for a core, does not count."""
    options, ended = ort.RunOptions(), threading.Event()
    started, cpu_started = time.monotonic(), time.process_time()

    def watch() -> None:
        spent = 0.0
        while spent < seconds:
            if ended.wait(seconds - spent):
                return
            spent = min(time.monotonic() - started, time.process_time() - cpu_started)
        options.terminate = True

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield options
    finally:
        ended.set()
