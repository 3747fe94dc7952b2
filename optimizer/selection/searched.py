"""All that is known of one model once its candidates have been timed."""

from dataclasses import dataclass

from fusewright.optimizer.fusion.fuse import Fused
from fusewright.optimizer.job import Job
from fusewright.optimizer.search.result import SearchResult
from fusewright.optimizer.selection.benchmark import Benchmark
from fusewright.optimizer.selection.choice import Choice


@dataclass(frozen=True)
class Searched:
    job: Job
    fused: Fused
    measured_fusions: list[bool]
    """What timing said of each optional fusion, which a replay must repeat."""
    result: SearchResult
    benchmark: Benchmark
    choice: Choice
