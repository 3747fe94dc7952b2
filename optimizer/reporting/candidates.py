"""The report's table of candidates, with the reason why each won or lost."""

from collections.abc import Mapping

from fusewright.optimizer import artifacts, report
from fusewright.optimizer.findings import SaferPlanTried, SteppedDown, Withdrawn
from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.graph.files import saved_size
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.latency import WIN
from fusewright.optimizer.report import ORIGINAL
from fusewright.optimizer.reporting.inventory import overall_precision, take_inventory
from fusewright.optimizer.reporting.wording import clause
from fusewright.optimizer.search.candidate import Candidate
from fusewright.optimizer.selection.choice import Choice, beats
from fusewright.optimizer.selection.delivery import Delivery


def describe_candidates(job: Job, fused: Fused, delivery: Delivery) -> list[report.Candidate]:
    uploaded, verdicts = take_inventory(fused.model).precisions, verdicts_of(delivery)
    candidates = delivery.benchmark.candidates
    return [_describe(job, each, delivery, uploaded, verdicts[each.name]) for each in candidates]


def verdicts_of(delivery: Delivery) -> dict[str, str]:
    """By candidate: what the choice made of it, unless delivery overturned that."""
    verdicts = {each.name: _verdict(each, delivery.choice) for each in delivery.choice.candidates}
    for found in delivery.findings:
        match found:
            case SaferPlanTried(name, fault):
                why = clause(fault) if fault else "it is not clearly faster"
                verdicts[name] = f"Tried as a safer plan, but {why}."
            case SteppedDown(name, fault, successor):
                verdicts[name] = f"Gave way to a safer plan: {clause(fault)}."
                verdicts[successor] = f"Delivered in place of '{name}', as the next safer plan."
            case Withdrawn(name, fault, None):
                verdicts[name] = f"Withheld: {clause(fault)}."
            case Withdrawn(name, fault, str(successor)):
                former = f"'{name}', which was withdrawn"
                verdicts = {n: v.replace(artifacts.MODEL, former) for n, v in verdicts.items()}
                verdicts[name] = f"Withdrawn: {clause(fault)}."
                verdicts[successor] = "Delivered in place of a model that was withdrawn."
    return verdicts


def _verdict(each: Candidate, choice: Choice) -> str:
    portable, native, timings = choice.portable, choice.native, choice.timings
    missed = "; ".join(map(clause, each.shortfalls))
    if each is portable or each is native:
        if missed:
            return f"Delivered as asked, although {missed}."
        if timings and beats(ORIGINAL, each.name, timings):
            return f"Delivered as asked, although the original is faster.{_on_agreement(each)}"
        reason = "nothing beat it within the budget" if timings else "it keeps to the budget"
        return f"Delivered: {reason}.{_on_agreement(each)}"
    if each.name == ORIGINAL:
        return "The baseline."
    if missed:
        return f"Outside the budget: {missed}."
    if timings is None:
        return "Not the search's first choice." if each.model else "In float32."
    if not beats(each.name, ORIGINAL, timings):
        return "Not clearly faster than the original."
    if each.is_native:
        return "Not clearly faster than model.onnx."
    if timings.of(portable.name, each.name).speedup > WIN:
        return "Slower than model.onnx."
    return "Level with model.onnx, and less accurate." if each.model else "Not in INT8."


def _on_agreement(each: Candidate) -> str:
    """The count on a few held-out samples may be below a limit that the expectation meets."""
    expected = each.assessment.steering.get("agreement")
    if expected is None or each.model is None:
        return ""
    return f" Its expected agreement, which the search steers by, is {expected.value:.1f}%."


def _describe(
    job: Job, each: Candidate, delivery: Delivery, uploaded: Mapping[str, str], verdict: str
) -> report.Candidate:
    """`uploaded` has each layer's precision before any conversion."""
    benchmark, timings = delivery.benchmark, delivery.benchmark.timings

    def is_ahead(rival: Candidate) -> bool:
        """In speed, or in size where that is unknown."""
        if timings is None:
            return saved_size(rival.path) < size
        return timings.of(rival.name, ORIGINAL).speedup > timings.of(each.name, ORIGINAL).speedup

    rivals = [other for other in benchmark.candidates if each.is_native or not other.is_native]
    size = job.workload.source.size_bytes if each.name == ORIGINAL else saved_size(each.path)
    converted = (
        {name: each.plan.layers[name].precision for name in each.plan.quantized}
        if each.plan
        else {}
    )
    built = (
        take_inventory(each.model, uploaded).precisions if each.model and not each.is_native else {}
    )
    precisions = [converted.get(name) or built.get(name, was) for name, was in uploaded.items()]
    artifact = (
        name for name, model in delivery.models.items() if model.candidate.name == each.name
    )
    return report.Candidate(
        name=each.name,
        precision=overall_precision(precisions),
        native=each.is_native,
        quantized_layers=sum(
            name in converted or was.startswith("int") for name, was in uploaded.items()
        ),
        timing=timings.of(each.name, ORIGINAL) if timings else None,
        size_bytes=size,
        size_ratio=size / job.workload.source.size_bytes,
        peak_memory_mb=benchmark.peak_memory_mb.get(each.name),
        fidelity=each.assessment.fidelity,
        within_budget=not each.shortfalls,
        on_frontier=not any(is_ahead(rival) and rival.noise < each.noise for rival in rivals),
        delivered_as=next(artifact, None),
        verdict=verdict,
    )
