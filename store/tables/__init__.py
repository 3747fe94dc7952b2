"""The records. A change here needs a migration in store/migrations/versions."""

from fusewright.store.tables.access import Key, Login, Role
from fusewright.store.tables.base import Base, now
from fusewright.store.tables.jobs import (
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
from fusewright.store.tables.measurements import Candidate, Result
from fusewright.store.tables.operations import Blob, Marker, Tally, Worker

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
