"""Shares the time budget out among the stages, so that the last ones are not starved."""

import time
from enum import Enum

from fusewright.optimizer.process.timing_lock import TIMING_LOCK


class Phase(Enum):
    """What can be cut short, and the share of the budget by which it must be over."""

    CALIBRATION = ("calibration", 0.25)
    RECOVERY = ("accuracy recovery", 0.48)
    SENSITIVITY = ("measuring the layers' sensitivity", 0.62)
    SEARCH = ("the search", 0.72)
    NATIVE_SENSITIVITY = ("measuring the native layers' sensitivity", 0.70)
    NATIVE_SEARCH = ("the search for the native model", 0.80)


class Clock:
    def __init__(self, budget_s: float) -> None:
        self.budget_s = budget_s
        self.cut_short: list[str] = []
        self._started = _working_time()

    @property
    def elapsed_s(self) -> float:
        return _working_time() - self._started

    def left_for(self, phase: Phase) -> float:
        return phase.value[1] * self.budget_s - self.elapsed_s

    def allows(self, phase: Phase, needed_s: float = 0.0) -> bool:
        """Whether there is time for another step. A refusal is remembered for the report."""
        allowed = self.left_for(phase) > needed_s
        if not allowed and phase.value[0] not in self.cut_short:
            self.cut_short.append(phase.value[0])
        return allowed


def _working_time() -> float:
    """It stands still while the job gives way to another's timing."""
    return time.monotonic() - TIMING_LOCK.waited_s
