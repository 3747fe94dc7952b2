"""Says where the held-out samples and the evaluation samples tell different stories."""

from collections import defaultdict
from collections.abc import Iterator

from fusewright.optimizer.job import Job
from fusewright.optimizer.report import ERRORS, Estimate
from fusewright.optimizer.reporting.render.figures import METRICS
from fusewright.optimizer.selection.delivery import Delivery
from fusewright.optimizer.selection.verification import Delivered

# Twice the noise.
_APART_DB = 3
AMPLE_DB = 50
"""Above this SQNR, nobody minds a few decibels."""
# Cosines that differ in the fifth digit may have intervals that do not meet.
_APART_SHARE = 0.005
# These say how hard the samples are, more than how good the model is.
_OF_THE_SAMPLES = ("top1", "perplexity", "true_wer")


def disagreements(job: Job, delivery: Delivery) -> Iterator[str]:
    models_by_finding = defaultdict(list)
    for name, model in delivery.lossy.items():
        for finding in _findings(model, with_sqnr=not job.workload.has_own_metric):
            models_by_finding[finding].append(name)
    for finding, names in models_by_finding.items():
        yield f"The figures for {' and '.join(names)} disagree. {finding}"


def _findings(model: Delivered, with_sqnr: bool) -> Iterator[str]:
    seen, held_out = model.fidelity.metrics, model.candidate.assessment
    expected, found = held_out.steering["sqnr_db"], seen["sqnr_db"]
    lower, higher = sorted((expected.value, found.value))
    is_foreseen = expected.interval[0] <= found.value <= expected.interval[1]
    if with_sqnr and higher - lower > _APART_DB and abs(lower) < AMPLE_DB and not is_foreseen:
        yield _finding("sqnr_db", expected, found)
    for metric, before in held_out.fidelity.metrics.items():
        is_telling = metric in METRICS and metric not in ("sqnr_db", *_OF_THE_SAMPLES)
        if is_telling and metric in seen and _are_apart(before, seen[metric]):
            yield _finding(metric, before, seen[metric])


def _are_apart(one: Estimate, other: Estimate) -> bool:
    do_not_meet = one.interval[1] < other.interval[0] or other.interval[1] < one.interval[0]
    return do_not_meet and abs(one.value - other.value) > _APART_SHARE * abs(one.value)


def _finding(metric: str, expected: Estimate, found: Estimate) -> str:
    label, unit = METRICS[metric]
    cause = "The calibration samples may lack inputs like those"
    if (found.value > expected.value) != (metric in ERRORS):
        cause = "Those may lack the hard cases"
        cause += ", or hide the error of a small channel" if metric == "sqnr_db" else ""
    return (
        f"{label}: the search expected {unit.show(expected.value)} from the held-out samples, "
        f"but the {found.samples} evaluation samples give {unit.show(found.value)}. {cause}. "
        "Plan on the worse figure, and send more samples."
    )
