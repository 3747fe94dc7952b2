"""A client for the service: `Client(url).optimize(model, "out", calibration=samples)`."""

from fusewright.client.client import Client
from fusewright.client.errors import (
    ApiError,
    AuthError,
    ConflictError,
    DownloadError,
    FusewrightError,
    InputError,
    JobFailedError,
    NotFoundError,
    ProtocolError,
    RefusedError,
    ServerError,
    UnavailableError,
    WaitTimeoutError,
)
from fusewright.client.observer import Observer
from fusewright.client.records import Artifact, Event, Job

__all__ = [
    "ApiError",
    "Artifact",
    "AuthError",
    "Client",
    "ConflictError",
    "DownloadError",
    "Event",
    "FusewrightError",
    "InputError",
    "Job",
    "JobFailedError",
    "NotFoundError",
    "Observer",
    "ProtocolError",
    "RefusedError",
    "ServerError",
    "UnavailableError",
    "WaitTimeoutError",
]
