"""Finds the inputs that carry a state from run to run, and those that the samples never vary."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright.optimizer.runtimes.session import Feed, Outputs, RuntimeRefusalError, Session
from fusewright.optimizer.workload.model import InputSpec, SourceModel
from fusewright.optimizer.workload.samples import Sample, feeds_of, some_rows
from fusewright.optimizer.workload.shapes import fits

_SAMPLES_READ, _SAMPLES_RUN = 32, 4
_NEARLY_ALL = 0.9
# A sample rate, a temperature, an image's size and scale.
_LARGEST_SETTING = 4
_TENSES = {"next", "new", "prev", "previous", "past", "present", "init", "initial", "updated"}
_DIRECTIONS = {"in", "input", "out", "output", "key", "values"}
_STATE_NAME = re.compile(r"(?<!hidden)state|cache|mem|carry|^[hc]\d*$|^r\d")
_GROWING = re.compile(r"(?i)seq|len|past|time|token")
_RECORDED_WITHIN = 1e-3


@dataclass(frozen=True)
class InputUse:
    feedback: dict[str, str] = field(default_factory=dict)
    """By output, the input that it feeds in the next run."""
    placeholders: list[str] = field(default_factory=list)
    """Inputs whose one value only stands in for real ones, as zeros do for a state."""
    settings: list[str] = field(default_factory=list)
    """Inputs whose one value is the real one, such as a sample rate or token types."""
    constant_tensors: list[str] = field(default_factory=list, compare=False)
    """The settings that are float tensors and no mask, and so may well vary in use."""


def study_inputs(
    source: SourceModel, samples: Sequence[Sample], feedback: Mapping[str, str] | None = None
) -> InputUse:
    """`samples` are in the file's order, in which recorded states follow from each other."""
    if not samples:
        return InputUse()
    chosen = some_rows(len(samples), _SAMPLES_READ)
    steady = _steady_values(feeds_of(samples[index] for index in chosen), len(chosen))
    if feedback is None:
        feedback = _find_feedback(source, samples, steady) if len(source.inputs) > 1 else {}
    placeholders = [
        name
        for name, value in steady.items()
        if name in feedback.values() or (_is_float_tensor(value) and not value.any())
    ]
    # Where nothing varies there is no telling, and another warning says so.
    is_telling = len(steady) < len(source.inputs)
    settings = [name for name in steady if is_telling and name not in placeholders]
    tensors = [
        name for name in settings if _is_float_tensor(steady[name]) and "mask" not in name.lower()
    ]
    return InputUse(dict(feedback), placeholders, settings, tensors)


def feedback_by_names(inputs: Iterable[str], outputs: Iterable[str]) -> dict[str, str]:
    """By output, the one input whose name makes it that output's counterpart."""
    by_stem = defaultdict(list)
    for name in inputs:
        by_stem[_stem(name)].append(name)
    found = ((output, by_stem.get(_stem(output), [])) for output in outputs)
    return {o: names[0] for o, names in found if len(names) == 1 and _are_named_alike(names[0], o)}


def first_state(spec: InputSpec, batch: int, width: int | None = None) -> NDArray[Any]:
    """Zeros, and empty along an axis that grows. `width` is for a last axis that has no size."""
    declared = spec.shape or ()
    free = [axis for axis, size in enumerate(declared) if not isinstance(size, int)]
    sizes = dict.fromkeys(free, 0) | dict.fromkeys(free[:1], batch)
    sizes |= {axis: 0 for axis in free if _GROWING.search(str(declared[axis]))}
    if width and len(free) > 2 and free[-1] == len(declared) - 1:
        sizes[free[-1]] = width
    return np.zeros(
        [x if isinstance(x, int) else sizes[at] for at, x in enumerate(declared)], spec.dtype
    )


def _steady_values(feeds: Iterator[Feed], count: int) -> dict[str, NDArray[Any]]:
    """The inputs that hold the same in nearly all feeds. A single feed shows that only of zeros."""
    kept: dict[str, list[NDArray[Any]]] = {}
    for number, feed in enumerate(feeds):
        kept = kept if number else {name: [] for name in feed}
        for name, values in list(kept.items()):
            values.append(next((v for v in values if _holds_same(v, feed[name])), feed[name]))
            if len(values) - _most_common(values)[1] > (1 - _NEARLY_ALL) * count:
                del kept[name]
        if not kept:
            break
    steady = {name: _most_common(values)[0] for name, values in kept.items()}
    return {name: value for name, value in steady.items() if count > 1 or not value.any()}


def _most_common(values: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], int]:
    counted = ((value, sum(value is other for other in values)) for value in values)
    return max(counted, key=lambda pair: pair[1])


def _holds_same(one: NDArray[Any], other: NDArray[Any]) -> bool:
    if one.shape == other.shape:
        return np.array_equal(one, other)
    return len(np.unique(np.concatenate([one.ravel(), other.ravel()]))) <= 1


def _is_float_tensor(value: NDArray[Any]) -> bool:
    return value.dtype.kind == "f" and not 0 < value.size <= _LARGEST_SETTING


def _find_feedback(
    source: SourceModel, samples: Sequence[Sample], steady: Mapping[str, NDArray[Any]]
) -> dict[str, str]:
    """The likeliest pairs first. Among equals, the last output goes with the last input."""
    session = Session(source.path, optimize=False)
    try:
        runs = [(f, session.run(f, source.outputs)) for f in feeds_of(samples[:_SAMPLES_RUN])]
    except RuntimeRefusalError:
        return {}  # Judging names the sample.
    pairs = [
        (_is_recorded(spec.name, output, runs), _likeness(spec.name, output), output, spec.name)
        for spec in reversed(source.inputs)
        for output in reversed(source.outputs)
        if _may_feed(spec, output, runs, steady)
    ]
    feedback: dict[str, str] = {}
    for *_, output, name in sorted(pairs, key=lambda pair: pair[:2], reverse=True):
        if output not in feedback and name not in feedback.values():
            feedback[output] = name
    return feedback


def _may_feed(
    spec: InputSpec,
    output: str,
    runs: Sequence[tuple[Feed, Outputs]],
    steady: Mapping[str, NDArray[Any]],
) -> bool:
    fed, given = runs[0][0][spec.name], runs[0][1][output]
    if not (isinstance(given, np.ndarray) and given.dtype == fed.dtype and fits(spec, given.shape)):
        return False
    if _are_named_alike(spec.name, output):
        return True
    if spec.name not in steady:
        return _is_recorded(spec.name, output, runs)
    if given.shape != fed.shape or "mask" in spec.name.lower():
        return False
    is_float = fed.dtype.kind == "f"
    if is_float and fed.size > _LARGEST_SETTING:
        return True
    # A running total or a counter starts at zero, and is never a model's only result.
    leaves_zero = fed.dtype.kind in "fiu" and not fed.any() and given.any() and len(runs[0][1]) > 1
    return bool(leaves_zero) and (is_float or _stem(spec.name) == _stem(output))


def _is_recorded(name: str, output: str, runs: Sequence[tuple[Feed, Outputs]]) -> bool:
    """Whether some sample holds what the model made of the one before it."""

    def follows(made: NDArray[Any], fed: NDArray[Any]) -> bool:
        is_comparable = made.shape == fed.shape and fed.dtype.kind == "f" and np.ptp(fed.flat) > 0
        return is_comparable and np.abs(made - fed).max() <= _RECORDED_WITHIN * np.abs(fed).max()

    steps = ((result[output], feed[name]) for (_, result), (feed, _) in pairwise(runs))
    return any(fed.size and follows(made, fed) for made, fed in steps)


def _are_named_alike(name: str, output: str) -> bool:
    """As `h` and `h_next`, `state` and `stateN`, `h0` and `hn`, or `past.0` and `present.0`."""
    stem = _stem(name)
    has_tense = not _TENSES.isdisjoint(_words(name) + _words(output))
    return stem == _stem(output) and (has_tense or bool(_STATE_NAME.search(stem)))


def _likeness(name: str, output: str) -> float:
    return SequenceMatcher(None, _stem(name), _stem(output)).ratio()


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name)]


def _stem(name: str) -> str:
    stem = "".join(word for word in _words(name) if word not in _TENSES | _DIRECTIONS)
    return re.sub(r"(?<=\d)[io]$|(?<=^[hc])[0n]$|(?<=state)[0n]$", "", stem)
