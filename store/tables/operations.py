"""What the service keeps about itself."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from fusewright.store.tables.base import Base


class Worker(Base):
    __tablename__ = "workers"

    id: Mapped[str] = mapped_column(primary_key=True)
    cpu: Mapped[str]
    cores: Mapped[int]
    job_memory_mb: Mapped[int]
    targets: Mapped[list[str]]
    version: Mapped[str]
    started_at: Mapped[datetime]
    heartbeat_at: Mapped[datetime]
    # Without another heartbeat, it counts as offline from then on.
    online_until: Mapped[datetime]
    # Until then, jobs for its targets wait for it to come back rather than take a stand-in.
    awaited_until: Mapped[datetime | None]
    stopped_at: Mapped[datetime | None]


class Marker(Base):
    """See store/pairing.py."""

    __tablename__ = "markers"

    place: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]


class Blob(Base):
    """A file in the blob store. See store/blob_gc.py."""

    __tablename__ = "blobs"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    review_at: Mapped[datetime | None] = mapped_column(index=True)


class Tally(Base):
    """A number that only grows, even when the jobs that it counts are deleted."""

    __tablename__ = "tallies"

    name: Mapped[str] = mapped_column(primary_key=True)
    label: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float]
