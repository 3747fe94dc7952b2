"""Reads a model and its samples into a workload."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.intake.generated import feed_at_shapes, generate_samples
from fusewright.optimizer.intake.model import load_model, model_warnings
from fusewright.optimizer.intake.plausibility import sample_warnings
from fusewright.optimizer.intake.samples import read_samples
from fusewright.optimizer.options import Options
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError, Session
from fusewright.optimizer.workload.model import SourceModel
from fusewright.optimizer.workload.roles import assign_roles
from fusewright.optimizer.workload.samples import Sample, SampleSet
from fusewright.optimizer.workload.states import study_inputs
from fusewright.optimizer.workload.workload import Workload

_GENERATED_SAMPLES = 4


def read_workload(
    model: Path,
    sample_files: Sequence[Path | None],
    options: Options,
    seed: int,
    scratch: Path,
    fitted_on: int = 0,
) -> Workload:
    """`sample_files` are for calibration and for evaluation. `seed` decides which are held out.

    `fitted_on` is how many calibration samples a replayed plan needs.
    """
    source = load_model(model, scratch, options.outputs)
    calibration, evaluation = (
        read_samples(path, source, options.preprocess, scratch) if path else SampleSet([])
        for path in sample_files
    )
    roles = assign_roles(calibration.samples, evaluation.samples, seed)
    if not evaluation.samples:
        roles = roles.judging_on(_enough_to_judge(options), fitted_on)
    if not roles.evaluation:
        shapes = next(iter(options.timing_shapes), None)
        made_up = generate_samples(source, _GENERATED_SAMPLES, options.seed, shapes)
        roles = replace(assign_roles([], made_up, options.seed), generated=True)
    implausible = sample_warnings(calibration.samples, evaluation.samples)
    return Workload(
        source,
        options.task or ("classification" if roles.have_labels else "generic"),
        roles,
        study_inputs(source, calibration.samples or evaluation.samples),
        _cases(source, roles.held_out, options),
        [*model_warnings(source), *calibration.warnings, *evaluation.warnings, *implausible],
    )


def _enough_to_judge(options: Options) -> int:
    """On fewer samples, a limit of 98% agreement would in truth be one of 100%."""
    given = (options.accuracy, options.gate)
    margins = [100 - each.min_agreement for each in given if each.min_agreement is not None]
    margins += [each.max_top1_drop for each in given if each.max_top1_drop is not None]
    return math.ceil(100 / min(margins)) if margins and min(margins) > 0 else 0


def _cases(source: SourceModel, samples: Sequence[Sample], options: Options) -> dict[str, Feed]:
    """At the shapes that were asked for, or else a sample of middling size."""
    sizes = [sum(array.size for array in sample.load().values()) for sample in samples]
    typical = samples[sizes.index(sorted(sizes)[len(sizes) // 2])].load()
    if not options.timing_shapes:
        return {"call": typical}
    cases, session = {}, Session(source.path, optimize=False)
    for number, shapes in enumerate(options.timing_shapes, 1):
        cases[f"call {number}"] = feed = feed_at_shapes(source, typical, shapes)
        try:
            session.run(feed)
        except RuntimeRefusalError as error:
            raise InvalidOptionsError(
                f"The model does not run at the shapes {shapes}: {error} Choose other shapes."
            ) from None
    return cases
