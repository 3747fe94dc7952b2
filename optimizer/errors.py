"""The ways a job fails. Each message names the cause and the fix, and is shown to the user."""

import errno
from enum import StrEnum
from typing import ClassVar


class ErrorCode(StrEnum):
    INVALID_MODEL = "invalid_model"
    INVALID_SAMPLES = "invalid_samples"
    INVALID_OPTIONS = "invalid_options"
    UNSUPPORTED_MODEL = "unsupported_model"
    LIMIT_EXCEEDED = "limit_exceeded"
    OUT_OF_MEMORY = "out_of_memory"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    INTERNAL = "internal"


class OptimizerError(Exception):
    """A failure with a code from the contract."""

    code: ClassVar[ErrorCode] = ErrorCode.INTERNAL


class OutOfMemoryError(OptimizerError):
    code = ErrorCode.OUT_OF_MEMORY


class GpuOutOfMemoryError(OutOfMemoryError):
    """No limit on the host's memory is at fault."""


class CrashedError(OptimizerError):
    code = ErrorCode.CRASHED


class BadInputError(OptimizerError):
    """What the user sent cannot be used; running it again would not help."""


class InvalidModelError(BadInputError):
    code = ErrorCode.INVALID_MODEL


class InvalidSamplesError(BadInputError):
    code = ErrorCode.INVALID_SAMPLES


class InvalidOptionsError(BadInputError):
    code = ErrorCode.INVALID_OPTIONS


class UnsupportedModelError(BadInputError):
    code = ErrorCode.UNSUPPORTED_MODEL


class LimitExceededError(BadInputError):
    code = ErrorCode.LIMIT_EXCEEDED


def is_full_disk(error: BaseException) -> bool:
    """Its code is always `internal`: the input is not at fault, and the same job may run later."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
