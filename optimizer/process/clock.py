"""Shares the time budget out among the stages, so that the last ones are not starved."""

import math
import time
from enum import Enum

from fusewright.optimizer.process.timing_lock import TIMING_LOCK


class Phase(Enum):
    """What can be cut short, and the share of the budget by which it must be over."""

    FUSION = ("timing the optional fusions", 0.12)
    CALIBRATION = ("calibration", 0.22)
    RECOVERY = ("accuracy recovery", 0.36)
    SENSITIVITY = ("measuring the layers' sensitivity", 0.48)
    SEARCH = ("the search", 0.58)
    NATIVE_SENSITIVITY = ("measuring the native layers' sensitivity", 0.68)
    NATIVE_SEARCH = ("the search for the native model", 0.80)


_LAST = Phase.NATIVE_SEARCH.value[1]
_OPTIONAL_SHARE = 0.35


class Clock:
    """A job may overrun its budget to finish what it must. At the deadline it is stopped."""

    def __init__(self, budget_s: float, deadline_s: float = math.inf, native: bool = True) -> None:
        self.deadline_s = deadline_s
        self.cut_short: list[str] = []
        self.is_late = False
        """The search ran into the time that was kept back, so optional measurements are skipped."""
        self._asked_s = budget_s
        self._stretch = 1.0 if native else _LAST / Phase.SEARCH.value[1]
        self._kept_back_s = 0.0
        self._started = _working_time()
        self._deadline = time.monotonic() + deadline_s

    @property
    def budget_s(self) -> float:
        """As it was asked for, or what the deadline leaves of it."""
        before_deadline_s = min(self.deadline_s, (self.deadline_s - self._kept_back_s) / _LAST)
        return max(min(self._asked_s, before_deadline_s), min(self._asked_s, 1))

    @property
    def is_bound_by_deadline(self) -> bool:
        return self.budget_s < self._asked_s or self.is_late

    @property
    def elapsed_s(self) -> float:
        return _working_time() - self._started

    @property
    def must_finish(self) -> bool:
        """Whether the time until the deadline is less than a whole ending takes."""
        return self._spare_s <= 0

    @property
    def must_hurry(self) -> bool:
        """Whether it is barely enough for an ending without any optional measurement."""
        return self._spare_s <= -_OPTIONAL_SHARE * self._kept_back_s

    def keep_back(self, seconds: float) -> None:
        """Ahead of the deadline, for the stages after the search."""
        self._kept_back_s = seconds

    def for_a_part(self, share: float, native: bool) -> "Clock":
        """With this share of the time that is left."""
        budget_s = max(share * (self.budget_s - self.elapsed_s), min(self._asked_s, 1))
        return Clock(budget_s, share * self._spare_s, native)

    def end_search(self) -> None:
        self.is_late = self.must_finish

    def left_for(self, phase: Phase) -> float:
        share = min(phase.value[1] * self._stretch, _LAST)
        return min(share * self.budget_s - self.elapsed_s, self._spare_s)

    def allows(self, phase: Phase, needed_s: float = 0.0) -> bool:
        """Whether there is time for another step. A refusal is remembered for the report."""
        allowed = self.left_for(phase) > needed_s
        if not allowed and phase.value[0] not in self.cut_short:
            self.cut_short.append(phase.value[0])
        return allowed

    def may_overrun(self, phase: Phase) -> bool:
        """For a step that only the deadline may cancel. A refusal is remembered too."""
        return not self.must_finish or self.allows(phase)

    @property
    def _spare_s(self) -> float:
        return self._deadline - self._kept_back_s - time.monotonic()


def _working_time() -> float:
    """It stands still while the job gives way to another's timing."""
    return time.monotonic() - TIMING_LOCK.waited_s
