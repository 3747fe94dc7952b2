"""How a caller hears what the client is doing."""

from typing import Literal

from fusewright.client.records import Event, Job

Direction = Literal["upload", "download"]


class Observer:
    """Override what you want to hear of."""

    def transferred(self, direction: Direction, name: str, done: int, size: int) -> None:
        """`done` of a file's `size` bytes have moved."""

    def skipped(self, name: str) -> None:
        """The server already has this file."""

    def accepted(self, job: Job) -> None:
        """The server took a job."""

    def advanced(self, event: Event) -> None:
        """A job that is waited for has moved on."""

    def retrying(self, reason: str) -> None:
        """Something went wrong, and the client is about to try again."""
