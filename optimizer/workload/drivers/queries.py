"""Runs the passages of one query in padded batches, and joins their scores."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count

import numpy as np

from fusewright.optimizer.process.parallel import map_ahead
from fusewright.optimizer.runtimes.outputs import Arrays
from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.runtimes.tap import Run
from fusewright.optimizer.workload.drivers.batches import padded_batch
from fusewright.optimizer.workload.drivers.call import Driver
from fusewright.optimizer.workload.samples import Sample, every_feed_of, feeds_of


class Queries(Driver):
    name = "query by query"

    def drive(
        self, run: Run, steps: Sequence[Sample], expected: Iterable[Arrays] = ()
    ) -> Iterator[Outputs]:
        def scores(query: Sample, draw: int) -> Outputs:
            """An output for each token is as wide as its batch, and so is padded."""
            results = (run(feed, draw) for feed in every_feed_of([query]))
            calls = [{name: np.atleast_1d(x) for name, x in each.items()} for each in results]
            return dict(padded_batch(calls, dict.fromkeys(calls[0], 0)))

        return map_ahead(scores, steps, count())


def by_query(passages: Sequence[Sample], axes: Mapping[str, int], batch: int) -> list[Sample]:
    """A sample for each query. `axes` are the batch axes; a model with none takes one at a time."""

    def joined(members: Sequence[Sample]) -> Feed:
        return padded_batch([*feeds_of(members)], axes)

    groups, size = defaultdict(list), batch if axes else 1
    for passage in passages:
        groups[passage.query].append(passage)
    queries = []
    for query, group in groups.items():
        first, *rest = (partial(joined, group[at : at + size]) for at in range(0, len(group), size))
        origins = [origin for passage in group for origin in passage.origins]
        queries.append(Sample(group[0].name, first, query=query, further=rest, origins=origins))
    return queries
