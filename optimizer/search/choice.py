"""The choice among the contenders, and the reason why each won or lost."""

from collections.abc import Sequence
from dataclasses import dataclass

from optimizer.job import Job
from optimizer.measure.latency import PROMISING, WIN, Laps
from optimizer.search.contender import FUSED, ORIGINAL, Contender
from optimizer.search.contest import Contest, rematch


@dataclass(frozen=True)
class Choice:
    portable: Contender
    native: Contender | None
    verdicts: dict[str, str]
    """By contender name."""


def choose(job: Job, contest: Contest) -> Choice:
    contenders, laps = contest.contenders, contest.laps
    if laps is None or job.format != "int8":
        return _choose_by_rank(job, contest)
    lossless = lossless_choice(job, contest)
    quantized = [each for each in contenders if each.model and not each.is_native]
    within = [each for each in quantized if not each.shortfalls]
    if job.is_format_demanded and quantized:
        portable = _best(within, laps) if within else min(quantized, key=lambda each: each.noise)
    else:
        winners = [each for each in within if beats(each.name, ORIGINAL, laps)]
        portable = _best([lossless, *winners], laps)

    native = next((each for each in contenders if each.is_native), None)
    if native and not job.is_format_demanded:
        is_fit = not native.shortfalls and beats(native.name, ORIGINAL, laps)
        native = native if is_fit and _outruns(job, native, portable, laps) else None
    verdicts = {each.name: _verdict(each, portable, native, laps) for each in contenders}
    return Choice(portable, native, verdicts)


def _choose_by_rank(job: Job, contest: Contest) -> Choice:
    """Where speed is unknown or not the aim: the search's first within the budget."""
    lossy = [each for each in contest.contenders if each.model]
    chosen = next((each for each in lossy if not each.shortfalls), None)
    if chosen is None and lossy and job.is_format_demanded:
        chosen = min(lossy, key=lambda each: each.noise)
    chosen = chosen or lossless_choice(job, contest)
    verdicts = {each.name: _verdict(each, chosen, None, None) for each in contest.contenders}
    return Choice(chosen, None, verdicts)


def lossless_choice(job: Job, contest: Contest) -> Contender:
    """The fused model, unless it measures slower and the user did not ask for it."""
    by_name = {each.name: each for each in contest.contenders}
    if FUSED not in by_name:
        return by_name[ORIGINAL]
    if job.options.precision == "fp32" or not job.keeps_all_outputs:
        return by_name[FUSED]
    if job.replay:
        return by_name[ORIGINAL if job.replay.outcome == "unchanged" else FUSED]
    is_slower = contest.laps and contest.laps.timing(FUSED, ORIGINAL).speedup < 1 / WIN
    return by_name[ORIGINAL if is_slower else FUSED]


def beats(name: str, rival: str, laps: Laps) -> bool:
    """Clearly faster over all of the shapes, and at none of them clearly slower."""
    shapes = range(len(laps.calls[name]))
    never_slower = all(laps.timing(name, rival, shape).speedup > 1 / WIN for shape in shapes)
    return laps.timing(name, rival).speedup_ci[0] > WIN and never_slower


def _outruns(job: Job, native: Contender, portable: Contender, laps: Laps) -> bool:
    """On a busy machine, the contest's few rounds can hide a real gain."""
    if beats(native.name, portable.name, laps):
        return True
    lead = laps.timing(native.name, portable.name)
    is_in_doubt = lead.speedup > WIN or lead.speedup_ci[1] > PROMISING
    return is_in_doubt and beats(native.name, portable.name, rematch(job, portable, native))


def _best(contenders: Sequence[Contender], laps: Laps) -> Contender:
    """The most accurate of those that are within a near tie of the fastest."""
    fastest = max(contenders, key=lambda each: laps.timing(each.name, ORIGINAL).speedup)
    tied = [each for each in contenders if laps.timing(fastest.name, each.name).speedup <= WIN]
    return min(tied, key=lambda each: each.noise)


def _verdict(
    each: Contender, portable: Contender, native: Contender | None, laps: Laps | None
) -> str:
    """Without `laps`, speed did not decide."""
    missed = "; ".join(each.shortfalls)
    if each is portable or each is native:
        if missed:
            return f"Delivered as asked, although {missed}."
        if laps and beats(ORIGINAL, each.name, laps):
            return f"Delivered as asked, although the original is faster.{_on_agreement(each)}"
        reason = "nothing beat it within the budget" if laps else "it keeps to the budget"
        return f"Delivered: {reason}.{_on_agreement(each)}"
    if each.name == ORIGINAL:
        return "The baseline."
    if missed:
        return f"Outside the budget: {missed}."
    if laps is None:
        return "Not the search's first choice." if each.model else "In float32."
    if not beats(each.name, ORIGINAL, laps):
        return "Not clearly faster than the original."
    if each.is_native:
        return "Not clearly faster than model.onnx."
    if laps.timing(portable.name, each.name).speedup > WIN:
        return "Slower than model.onnx."
    return "Level with model.onnx, and less accurate." if each.model else "Not in INT8."


def _on_agreement(each: Contender) -> str:
    """The count on a few held-out samples may be below a limit that the expectation meets."""
    expected = each.assessment.steering.get("agreement")
    if expected is None or each.model is None:
        return ""
    return f" Its expected agreement, which the search steers by, is {expected.value:.1f}%."
