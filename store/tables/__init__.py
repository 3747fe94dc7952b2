"""The records. A change here needs a migration in store/migrations/versions."""

from store.tables.access import Key, Login, Role
from store.tables.base import Base, now
from store.tables.jobs import (
    ANY_CPU,
    TARGETS,
    UPLOAD_ROLES,
    Artifact,
    Event,
    Job,
    Status,
    Tag,
    Upload,
    UploadKind,
    Webhook,
    WebhookStatus,
)
from store.tables.measurements import Candidate, Result
from store.tables.operations import Blob, Marker, Tally, Worker

__all__ = [
    "ANY_CPU",
    "TARGETS",
    "UPLOAD_ROLES",
    "Artifact",
    "Base",
    "Blob",
    "Candidate",
    "Event",
    "Job",
    "Key",
    "Login",
    "Marker",
    "Result",
    "Role",
    "Status",
    "Tag",
    "Tally",
    "Upload",
    "UploadKind",
    "Webhook",
    "WebhookStatus",
    "Worker",
    "now",
]
