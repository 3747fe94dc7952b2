"""Reads what a job's child process writes: messages on one pipe, its log on the other."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import IO

from pydantic import ValidationError

from fusewright.optimizer.process.child import MESSAGE, Failed, Progressed, Succeeded
from fusewright.optimizer.text import printable
from fusewright.worker.heartbeat import Heartbeat

MAX_LOG_LINES = 2000
_MAX_LINE_CHARACTERS = 4000
_MAX_MESSAGE_BYTES = 1 << 20
_LAST_LINES = 50


class Output:
    def __init__(self, heartbeat: Heartbeat, hide_paths: Callable[[str], str]) -> None:
        self.ending: Succeeded | Failed | None = None
        self.last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        self._heartbeat = heartbeat
        self._hide_paths = hide_paths

    def read_messages(self, pipe: IO[bytes]) -> None:
        for count, line in enumerate(_lines(pipe)):
            try:
                message = MESSAGE.validate_json(line)
            except ValidationError:
                # Printed while Python started, before the child took the pipe for itself.
                if count < MAX_LOG_LINES:
                    self._log(self._clean(line))
                continue
            if isinstance(message, Progressed | Failed) and message.message is not None:
                message = message.model_copy(update={"message": self._clean(message.message)})
            if isinstance(message, Progressed):
                self._heartbeat.advance(message)
            else:
                self.ending = message

    def read_log(self, pipe: IO[bytes]) -> None:
        """Of a flood, keep the start and the end, where the cause of a crash is."""
        surplus = -MAX_LOG_LINES
        for line in map(self._clean, _lines(pipe)):
            self.last_lines.append(line)
            surplus += 1
            if surplus <= 0:
                self._log(line)
        if surplus > _LAST_LINES:
            self._heartbeat.log(f"({surplus - _LAST_LINES} lines left out)")
        if surplus > 0:
            for line in list(self.last_lines)[-surplus:]:
                self._log(line)

    def _clean(self, text: str) -> str:
        return printable(self._hide_paths(text.replace("\0", "")))[:_MAX_LINE_CHARACTERS]

    def _log(self, line: str) -> None:
        """Marked, since a library may print a name that holds a line break and mimics our lines."""
        self._heartbeat.log(f"| {line}")


def _lines(pipe: IO[bytes]) -> Iterator[str]:
    with pipe:
        for line in iter(lambda: pipe.readline(_MAX_MESSAGE_BYTES), b""):
            if text := line.decode(errors="replace").rstrip():
                yield text
