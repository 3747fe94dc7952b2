"""Which steps of the original a step of the new graph stands for.

Rewrites keep the names of the tensors that survive, and those of the layers. A new step stands for
the old ones that share such a name, and for all that only led up to those.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from fusewright.optimizer.reporting.steps import Operation, readers_of_steps

# A step that seems to stand for more than this has lost the trail of names.
_MAX_SOURCES = 48
_SPELLED_OUT = {"SiLU": ("Sigmoid", "Mul"), "HardSwish": ("HardSwish", "HardSigmoid", "Mul")}


def match_steps(
    before: Sequence[Operation], after: Sequence[Operation], results: Mapping[str, str]
) -> dict[Operation, list[int]]:
    """Positions in `before`. `results` gives a node's tensor in the fused model, by its name.

    That bridges two gaps: the original's nodes may have no names, and our kernels rename tensors.
    """
    position = {step: index for index, step in enumerate(before)}
    by_tensor = {name: step for step in before for name in step.results}
    by_name = {(step.role, step.name): step for step in before}
    readers = readers_of_steps(before)
    owner: dict[Operation, Operation] = {}

    def claim(old: Operation | None, step: Operation) -> None:
        if old is not None and (old.role == step.role or old.role in ("op", "layer")):
            owner.setdefault(old, step)

    for step in after:
        namesake = by_name.get((step.role, step.name))
        if namesake and namesake.ops[0] == step.ops[0]:
            claim(namesake, step)
    for step in after:
        # A tensor that was quantized or laid out anew gets its name back later, or never.
        if step.role == "layer" or step.is_native:
            twin = by_tensor.get(results.get(step.name, "")) or by_name.get((step.role, step.name))
            for member in _with_epilogue(twin, step, readers, owner) if twin else ():
                claim(member, step)
    for step in after:
        for name in step.results:
            claim(by_tensor.get(name), step)
    for old in sorted(owner, key=position.__getitem__):
        if old.role != "output":
            owner.update(dict.fromkeys(_unclaimed_above(old, owner), owner[old]))
    sources: dict[Operation, list[int]] = defaultdict(list)
    for old in sorted(owner, key=position.__getitem__):
        sources[owner[old]].append(position[old])
    return sources


def _with_epilogue(
    old: Operation,
    new: Operation,
    readers: Mapping[Operation, list[Operation]],
    claimed: Collection[Operation],
) -> Iterator[Operation]:
    """The old step, and those after it that the new one's label names."""
    wanted = [op for name in new.ops[1:] for op in _SPELLED_OUT.get(name, (name,))]
    wanted.append("BatchNormalization")
    following: Operation | None = old
    while following:
        yield following
        free = (step for step in readers[following] if step not in claimed)
        following = next((step for step in free if "+".join(step.ops) in wanted), None)
        if following:
            wanted.remove(following.ops[0])


def _unclaimed_above(step: Operation, claimed: Collection[Operation]) -> set[Operation]:
    found: set[Operation] = set()
    waiting = list(step.inputs)
    while waiting:
        source = waiting.pop()
        if source not in claimed and source not in found and source.role != "input":
            found.add(source)
            waiting += source.inputs
            if len(found) > _MAX_SOURCES:
                return set()
    return found
