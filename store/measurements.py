"""A report's measurements as rows, so that they can be queried across jobs."""

from typing import Any

from fusewright.optimizer import report as reported
from fusewright.optimizer.artifacts import MODEL, NATIVE_MODEL
from fusewright.store.tables import Candidate, Result

_METRICS = (
    *("sqnr_db", "agreement", "top1", "top1_drop", "cosine", "mask_iou", "box_f1"),
    *("rank_correlation", "kl", "perplexity", "perplexity_of_original"),
    *("wer", "true_wer", "true_wer_of_original", "spectral_db", "same_length"),
)
_TIMES = {"p50_ms", "p95_ms", "delta_ms", "speedup"}


def rows_of(job_id: str, report: reported.Report) -> list[Candidate | Result]:
    rows: list[Candidate | Result] = [
        Candidate(job_id=job_id, position=position, **_candidate(candidate))
        for position, candidate in enumerate(report.candidates)
    ]
    machine = report.environment.model_dump(include={"cpu", "threads"})
    for artifact, summary in ((MODEL, report.summary), (NATIVE_MODEL, report.summary.native)):
        if summary is not None:
            rows.append(Result(job_id=job_id, artifact=artifact, **machine, **_result(summary)))
    return rows


def _candidate(candidate: reported.Candidate) -> dict[str, Any]:
    timing = candidate.timing
    named_alike = {"name", "precision", "native", "quantized_layers", "within_budget"}
    return {
        **candidate.model_dump(include={*named_alike, "delivered_as"}),
        **(timing.model_dump(include=_TIMES) if timing else dict.fromkeys(_TIMES)),
        **_shared(candidate, timing.speedup_ci if timing else None),
    }


def _result(summary: reported.ModelSummary) -> dict[str, Any]:
    before, after = summary.baseline_ms, summary.optimized_ms
    return {
        **_shared(summary, summary.speedup_ci),
        **summary.model_dump(include={"candidate", "outcome", "noisy", "verified_on", "sqnr_db"}),
        **summary.model_dump(include={"baseline_ms", "baseline_p95_ms"}),
        **summary.model_dump(include={"speedup", "speedup_over_unoptimized"}),
        "p50_ms": after,
        "p95_ms": summary.optimized_p95_ms,
        "delta_ms": None if before is None or after is None else after - before,
    }


def _shared(
    model: reported.Candidate | reported.ModelSummary, speedup_ci: reported.Interval | None
) -> dict[str, Any]:
    low, high = speedup_ci or (None, None)
    metrics = model.fidelity.metrics
    return {
        **model.model_dump(include={"size_bytes", "size_ratio", "peak_memory_mb"}),
        **{name: metrics[name].value for name in _METRICS if name in metrics},
        "samples": model.fidelity.samples,
        "speedup_low": low,
        "speedup_high": high,
    }
