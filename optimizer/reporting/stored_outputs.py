"""`check.npz`: calls of each delivered file, for `run_model.py --check` to repeat elsewhere.

calls/PART              the name of each call
CALL/inputs/PART/NAME   its inputs
CALL/float/PART/NAME    some values of each output of the lossless model
CALL/outputs/FILE/NAME  the same values of a delivered file
CALL/kernels/FILE       the native nodes that ran
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer import artifacts
from fusewright.optimizer.graph.query import name_of
from fusewright.optimizer.job import Job
from fusewright.optimizer.native import ops
from fusewright.optimizer.reporting.render.run_model import OUTPUTS_SHOWN, some_values
from fusewright.optimizer.runtimes.noise import draws_noise
from fusewright.optimizer.runtimes.runtime import CPU
from fusewright.optimizer.runtimes.session import Feed, Outputs
from fusewright.optimizer.runtimes.stand_in import as_saved
from fusewright.optimizer.selection.delivery import Delivery
from fusewright.optimizer.selection.verification import Delivered

Entries = Iterator[tuple[str, NDArray[Any]]]
# The first that were timed. A decoder's prefill and its step run on different kernels.
_CALLS = 2


def store_outputs(parts: Sequence[tuple[Job, Delivery]], folder: Path) -> None:
    arrays: dict[str, Any] = {key: array for each in parts for key, array in _entries(*each)}
    np.savez_compressed(folder / artifacts.CHECK, **arrays)


def _entries(job: Job, delivery: Delivery) -> Entries:
    feeds, portable = job.workload.timing_feeds[:_CALLS], delivery.models[artifacts.MODEL].path
    yield f"calls/{portable.name}", np.array([*job.workload.cases][:_CALLS], str)
    for call, feed in enumerate(feeds):
        yield from ((f"{call}/inputs/{portable.name}/{n}", _storable(x)) for n, x in feed.items())
    # A model that draws noise answers differently each time.
    is_repeatable = not draws_noise(job.workload.source.model)
    if is_repeatable:
        fused = portable.with_name(artifacts.of_part(portable.name, artifacts.FUSED_MODEL))
        for call, outputs in enumerate(map(CPU.open(fused).run, feeds)):
            yield from _outputs(f"{call}/float/{portable.name}", outputs)
    for each in delivery.models.values():
        for call, (outputs, kernels) in enumerate(_calls(job, each, feeds)):
            yield f"{call}/kernels/{each.path.name}", np.array(kernels, str)
            if is_repeatable:
                yield from _outputs(f"{call}/outputs/{each.path.name}", outputs)


def _calls(
    job: Job, delivered: Delivered, feeds: Sequence[Feed]
) -> Iterator[tuple[Outputs, list[str]]]:
    """The outputs of each, with the native nodes that ran."""
    runtime = as_saved(job.runtime)
    library, model = delivered.candidate.ops_library, delivered.candidate.model
    if not (library and model):
        session = runtime.open(delivered.path, ops_library=library)
        yield from ((session.run(feed), []) for feed in feeds)
        return
    ours = set(map(name_of, ops.native_nodes(model)))
    for feed in feeds:  # A session gives its profile only once.
        session = runtime.open(delivered.path, ops_library=library, profile_in=job.scratch)
        outputs = session.run(feed)
        yield outputs, sorted(ours & {call.node for call in session.kernel_calls()})
        del session  # Or two copies of the weights would be open at once.


def _outputs(prefix: str, outputs: Outputs) -> Entries:
    tensors = [(name, value) for name, value in outputs.items() if isinstance(value, np.ndarray)]
    for name, array in tensors[:OUTPUTS_SHOWN]:
        yield f"{prefix}/{name}", _storable(some_values(array))


def _storable(array: NDArray[Any]) -> NDArray[Any]:
    """Objects would need pickle."""
    return array.astype(str) if array.dtype == object else array
