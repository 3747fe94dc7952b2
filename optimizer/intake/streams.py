"""Samples that are the steps of streams, and come without the model's state.

A file is a stream. Files of one step each are one stream together, in the order of their names.
"""

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby

import numpy as np

from fusewright.optimizer.errors import InvalidOptionsError, InvalidSamplesError
from fusewright.optimizer.intake import limits
from fusewright.optimizer.intake.cases import timed_cases
from fusewright.optimizer.intake.runtime import DryRun
from fusewright.optimizer.intake.sent import Omissible, Request, Sent
from fusewright.optimizer.intake.spool import spool
from fusewright.optimizer.intake.uploads import listed
from fusewright.optimizer.runtimes.session import Feed
from fusewright.optimizer.text import count, some_of
from fusewright.optimizer.workload.drivers.stream import RecordedStreams, unbroken_pieces
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.roles import Roles, assign_roles
from fusewright.optimizer.workload.samples import Sample
from fusewright.optimizer.workload.shapes import batch_axis
from fusewright.optimizer.workload.states import feedback_by_names, first_state, study_inputs
from fusewright.optimizer.workload.workload import Workload

# Roles go to whole pieces, since a step is much like its neighbours.
_FEWEST_PIECES = 12
_MOST_HELD_OUT_STEPS = 1000


def declared_feedback(
    sources: Sequence[SourceModel], state: Mapping[str, str] | None
) -> Mapping[str, str]:
    """By output, the last model's input that it feeds: as the option says, or as their names do."""
    inputs = [spec.name for spec in sources[-1].inputs]
    outputs = dict.fromkeys(name for each in sources for name in each.outputs)
    if state is None:
        return feedback_by_names(inputs, [*outputs, *sources[-1].dropped_outputs])
    wrong = [f"{o}: {i}" for o, i in state.items() if o not in outputs or i not in inputs]
    if wrong or len({*state.values()}) < len(state):
        raise InvalidOptionsError(
            f"The option `state` cannot pair {listed(wrong or state)}. Give each output an input "
            f"of its own. The outputs are {listed(outputs)}; the inputs {listed(inputs)}."
        )
    return state


def omissible_states(source: SourceModel, feedback: Mapping[str, str]) -> Omissible | None:
    states = [spec for spec in source.inputs if spec.name in feedback.values()]
    others = [spec for spec in source.inputs if spec not in states]
    if not (states and others and feedback.keys() <= {*source.outputs}):
        return None

    def completed(feed: Feed) -> Feed:
        axes = ((feed[spec.name], batch_axis(spec)) for spec in others)
        batch = next((x.shape[axis] for x, axis in axes if axis is not None and x.ndim > 1), 1)
        return {**{spec.name: first_state(spec, batch) for spec in states}, **feed}

    return Omissible([spec.name for spec in states], (), completed)


def stream_workload(
    source: SourceModel,
    feedback: Mapping[str, str],
    states: Omissible,
    sent: Sent,
    request: Request,
) -> Workload:
    run = DryRun(replace(source, completed=states.completed))
    sent = sent.changed(lambda steps: _with_states(steps, run, states, feedback, request))
    roles, options = _roles_by_piece(sent, request.seed), request.options
    inputs = study_inputs(source, sent.first, feedback)
    streams = unbroken_pieces(sent.first)
    return Workload(
        source,
        options.task or ("classification" if roles.have_labels else "generic"),
        roles,
        inputs,
        timed_cases(source, roles.held_out, options, inputs.settings),
        sent.warnings,
        RecordedStreams(feedback),
        description=(
            f"A model with the state {some_of([*feedback.values()])}. The samples are taken for "
            f"{count(len(streams), 'stream')} of up to {count(max(map(len, streams)), 'step')}, "
            "which start from zeros. Each model is judged fed its own state."
        ),
    )


def _with_states(
    steps: Sequence[Sample],
    run: DryRun,
    states: Omissible,
    feedback: Mapping[str, str],
    request: Request,
) -> list[Sample]:
    """Each step with the state that the original reaches there."""
    recorded: list[Sample] = []
    with tempfile.NamedTemporaryFile(prefix="states-", dir=request.scratch, delete=False) as file:
        for gaps, stream in enumerate(_streams(steps)):
            state: Feed = {}
            for sample in stream:
                feed = states.completed({**sample.load(), **state})
                if isinstance(outputs := run.run(feed, sample.name), str):
                    raise InvalidSamplesError(
                        f"Fed its own state, the model does not run on {sample.name}: {outputs}. "
                        "Check the option `state`, or send the states with the samples."
                    )
                state = {name: outputs[output] for output, name in feedback.items()}
                recorded.append(replace(sample, load=spool(feed, file), step=len(recorded) + gaps))
                limits.SAMPLES_SIZE.check(file.tell(), "The samples with their states")
    return recorded


def _streams(steps: Sequence[Sample]) -> list[Sequence[Sample]]:
    by_file: list[Sequence[Sample]] = [[*its] for _, its in groupby(steps, lambda each: each.file)]
    return by_file if len(by_file) < len(steps) else [steps]


def _roles_by_piece(sent: Sent, seed: int) -> Roles:
    longest = min(math.ceil(len(sent.calibration) / _FEWEST_PIECES), _MOST_HELD_OUT_STEPS)
    streams = unbroken_pieces(sent.calibration)
    pieces = {x[at].step: x[at : at + longest] for x in streams for at in range(0, len(x), longest)}
    firsts = assign_roles([piece[0] for piece in pieces.values()], sent.evaluation, seed)

    def steps_of(role: Sequence[Sample]) -> Iterator[Sample]:
        return chain.from_iterable(pieces[first.step] for first in role)

    if not pieces:
        return Roles([], sent.evaluation[:_MOST_HELD_OUT_STEPS], sent.evaluation)
    evaluation = sent.evaluation or sorted(steps_of(firsts.evaluation), key=lambda x: x.step)
    held_out = [*steps_of(firsts.held_out)][:_MOST_HELD_OUT_STEPS]
    # Each step has its state, and calibration may have time only for the first few.
    steps = [*steps_of(firsts.calibration)]
    order = np.random.default_rng(seed).permutation(len(steps))
    return Roles([steps[at] for at in order], held_out, evaluation)
