"""The open files of one model, which are timed as one."""

from collections.abc import Mapping, Sequence

from fusewright.optimizer.runtimes.calls import Call
from fusewright.optimizer.runtimes.session import Feed, KernelCall, Outputs, Runner


class Parts:
    """Each feed is a `Call`, which names the file that takes it."""

    def __init__(self, sessions: Mapping[str, Runner]) -> None:
        self._sessions = sessions
        self.works_on_caller = all(each.works_on_caller for each in sessions.values())

    def run(self, feed: Feed, outputs: Sequence[str] | None = None) -> Outputs:
        return self._taking(feed).run(feed, outputs)

    def run_bare(self, feed: Feed) -> None:
        self._taking(feed).run_bare(feed)

    def kernel_calls(self) -> list[KernelCall]:
        return [call for each in self._sessions.values() for call in each.kernel_calls()]

    def _taking(self, feed: Feed) -> Runner:
        assert isinstance(feed, Call)
        return self._sessions[feed.part]
