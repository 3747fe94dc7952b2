"""A client for the service: `Client(url).optimize(model, "out", calibration=samples)`."""

from fusewright_client.client import Client
from fusewright_client.errors import (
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
from fusewright_client.observer import Observer
from fusewright_client.records import Artifact, Event, Job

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
