"""A job for each part of a model, with its share of the time and of the accuracy budget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fusewright.optimizer.findings import IdleExclusion
from fusewright.optimizer.job import Job
from fusewright.optimizer.measure.pace import seconds_of
from fusewright.optimizer.options import Accuracy, GateOptions
from fusewright.optimizer.search.result import SearchResult

# The rest is for judging and timing the parts together.
_SHARE_OF_TIME, _SHARE_OF_PROGRESS = 0.75, 0.8
# Tokens flip in proportion to the square root of KL. On Whisper, 1% of the words do at this.
_KL_AT_ONE_PERCENT = 2e-4


def jobs_of_parts(job: Job) -> Iterator[Job]:
    """The quickest first. Each gets its time when it is asked for, and so what is left over."""
    parts = sorted(job.workload.parts, key=lambda x: seconds_of(x.source.path, x.timing_feeds))
    options = job.options
    for number, part in enumerate(parts):
        name, later = part.source.file_name, len(parts) - number
        scratch = job.scratch / f"part {number}"
        scratch.mkdir()
        span = (_SHARE_OF_PROGRESS * (number + end) / len(parts) for end in (0, 1))
        own = {"accuracy": _share_of_budget(job), "gate": GateOptions(), "shapes": None}
        yield replace(
            job,
            options=options.model_copy(update=own),
            workload=part,
            metric=None,
            replay=job.replay and job.replay.parts[name],
            scratch=scratch,
            clock=job.clock.for_a_part(
                1 / (later + len(parts) * (1 / _SHARE_OF_TIME - 1)), options.builds_native
            ),
            tracker=job.tracker.within(next(span), next(span), name),
            baseline=None,
        )


def drop_exclusions_that_match(results: Sequence[SearchResult]) -> None:
    """A pattern is idle only if it matches in no part."""
    everywhere = [x for x in results[0].findings if all(x in each.findings for each in results)]
    for each in results:
        each.findings = [
            x for x in each.findings if x in everywhere or not isinstance(x, IdleExclusion)
        ]


def kl_within(max_wer: float) -> float:
    """The KL of all parts together that is expected to keep to this word error rate."""
    return _KL_AT_ONE_PERCENT * max_wer**2


def _share_of_budget(job: Job) -> Accuracy:
    """A part writes no text, so its limit is on KL, which adds up over the parts."""
    count, tightest = len(job.workload.parts), dict[str, float]()
    for limit in job.limits:
        pick = max if limit.name.startswith("min_") else min
        tightest[limit.name] = pick(limit.bound, tightest.get(limit.name, limit.bound))
    limits = [tightest["max_kl"]] if "max_kl" in tightest else []
    if job.workload.generation:
        limits.append(kl_within(tightest["max_wer"]))
    sqnr_db, agreement = tightest.get("min_sqnr_db"), tightest.get("min_agreement")
    return Accuracy.model_construct(
        max_kl=min(limits) / count,
        min_sqnr_db=sqnr_db and sqnr_db + 10 * math.log10(count),
        min_agreement=agreement and 100 - (100 - agreement) / math.sqrt(count),
    )
