"""All that the client raises. Each `detail` names the cause and, where there is one, the fix."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fusewright.client.records import Job


class FusewrightError(Exception):
    """`code` is one of a job's error codes, and `status` the HTTP status, where they apply."""

    def __init__(self, detail: str, code: str | None = None, status: int | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.code = code
        self.status = status


class InputError(FusewrightError):
    """A path, the URL or the key cannot be used. The server was not asked."""


class ApiError(FusewrightError):
    """The server answered with a problem."""


class AuthError(ApiError):
    """401 or 403."""


class NotFoundError(ApiError):
    """404."""


class ConflictError(ApiError):
    """409: the job is not in a state that allows this."""


class RefusedError(ApiError):
    """Any other 4xx, such as bad options or a file that is too large."""


class ServerError(ApiError):
    """A 5xx that waiting would not cure."""


class UnavailableError(FusewrightError):
    """The server stayed away or busy for longer than the client's patience."""


class ProtocolError(FusewrightError):
    """The answer is not one of Fusewright's."""


class DownloadError(FusewrightError):
    """An artifact failed its checks, or could not be written."""


class WaitTimeoutError(FusewrightError):
    """The job did not end in time. It goes on."""


class JobFailedError(FusewrightError):
    """The job failed or was cancelled. One whose gate failed has succeeded."""

    def __init__(self, job: "Job") -> None:
        if job.error:
            super().__init__(job.error.message, job.error.code)
        else:
            super().__init__(f"The job {job.id} was {job.status}.")
        self.job = job

    def __reduce__(self) -> tuple[type, tuple["Job"]]:
        """So that it can cross from one process of a pool to another."""
        return type(self), (self.job,)
