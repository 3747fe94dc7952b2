"""What jobs measured, in columns that can be queried."""

from sqlalchemy import BigInteger
from sqlalchemy.orm import Mapped, mapped_column

from fusewright.store.tables.jobs import PartOfJob


class _Figures(PartOfJob):
    """What was measured of one model."""

    __abstract__ = True

    p50_ms: Mapped[float | None]
    p95_ms: Mapped[float | None]
    delta_ms: Mapped[float | None]
    speedup: Mapped[float | None]
    speedup_low: Mapped[float | None]
    speedup_high: Mapped[float | None]
    size_bytes: Mapped[int] = mapped_column(BigInteger)
    size_ratio: Mapped[float]
    peak_memory_mb: Mapped[float | None]
    samples: Mapped[int]
    sqnr_db: Mapped[float | None]
    agreement: Mapped[float | None]
    top1: Mapped[float | None]
    top1_drop: Mapped[float | None]
    cosine: Mapped[float | None]
    mask_iou: Mapped[float | None]
    box_f1: Mapped[float | None]


class Candidate(_Figures):
    """A model that a job built and measured. Position 0 is the original."""

    __tablename__ = "candidates"

    position: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str]
    precision: Mapped[str]
    native: Mapped[bool]
    quantized_layers: Mapped[int]
    within_budget: Mapped[bool]
    delivered_as: Mapped[str | None]


class Result(_Figures):
    """A delivered model, as the job's summary describes it."""

    __tablename__ = "results"

    artifact: Mapped[str] = mapped_column(primary_key=True)
    candidate: Mapped[str]
    outcome: Mapped[str]
    baseline_ms: Mapped[float | None]
    baseline_p95_ms: Mapped[float | None]
    speedup_over_unoptimized: Mapped[float | None]
    noisy: Mapped[bool]
    verified_on: Mapped[str]
    cpu: Mapped[str]
    threads: Mapped[int]
