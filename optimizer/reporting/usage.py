"""What the report says of a model in use: its state, its settings, and its batches."""

from collections.abc import Iterator

from fusewright.optimizer.intake.uploads import listed
from fusewright.optimizer.job import Job
from fusewright.optimizer.reporting.disagreement import AMPLE_DB
from fusewright.optimizer.selection.delivery import Delivery
from fusewright.optimizer.workload.drivers.batches import BATCH, Batches
from fusewright.optimizer.workload.drivers.call import Driver
from fusewright.optimizer.workload.drivers.stream import STEPS, Stream

_PILING_UP_DB = 6


def warnings(job: Job, delivery: Delivery) -> Iterator[str]:
    use = job.workload.inputs
    if use.placeholders and job.workload.roles.calibration and job.options.precision != "fp32":
        are_states = set(use.placeholders) <= set(use.feedback.values())
        yield (
            f"The {'state' if are_states else 'input'} {listed(use.placeholders)} is the same in "
            "every sample, or nearly so, and the samples do not show its range in use. No scale "
            "was fitted to what it feeds: those layers find theirs as the model runs, or stay in "
            "float. Send the values that a real run reaches, and they can be quantized too."
        )
    if use.constant_tensors and delivery.lossy:
        yield (
            f"The input {listed(use.constant_tensors)} holds the same tensor in every sample, and "
            "ranges were fitted to what it gave. At other values the model may be far less "
            "accurate. If it varies in use, as a state or a voice does, vary it in the samples."
        )
    for name, model in delivery.lossy.items():
        uses = model.fidelity.sqnr_db_by_use
        alone, streamed = uses.get(Driver.name, AMPLE_DB), uses.get(Stream.name, AMPLE_DB)
        if use.feedback and Stream.name not in uses and not job.workload.driver:
            yield (
                f"{name} was not judged as a stream: its state {listed(use.feedback.values())} "
                "grows with every step, or the original does not run on its own. The figures hold "
                "for single steps, and errors may pile up. Try a stream of yours."
            )
        if streamed < AMPLE_DB and (model.keeps_errors or streamed < alone - _PILING_UP_DB):
            yield (
                f"Errors can pile up in the state of {name}, which forgets slowly or never. It has "
                f"{alone:.1f} dB in one step and {streamed:.1f} dB over a stream of {STEPS}, "
                "but a longer stream may be worse. Try one of yours, or name the layers that feed "
                "the state under 'exclude'."
            )
        if moves := model.moves_in_batches:
            output = max(moves, key=moves.__getitem__)
            yield (
                f"The results of {name} depend on the batch: '{output}' moved by up to "
                f"{moves[output]:.2g} between running alone and in a padded batch of {BATCH}, "
                f"where the SQNR is {uses[Batches.name]:.1f} dB against {alone:.1f} dB alone. "
                "ONNX Runtime's dynamic layers find one scale for the whole batch, so close scores "
                "can swap places. Run one sample at a time, or use layers with a scale for each "
                "row, as the native kernels have."
            )


def notes(job: Job, delivery: Delivery) -> Iterator[str]:
    use, lossy = job.workload.inputs, delivery.lossy
    if use.settings and lossy:
        yield (
            f"The samples do not vary {listed(use.settings)}, which is taken for a setting. "
            "The figures hold for the value that they have."
        )
    pairs = ", ".join(f"'{output}' into '{name}'" for output, name in use.feedback.items())
    for name, model in lossy.items():
        by_tensor = model.fidelity.output_sqnr_db
        worst = min(by_tensor, key=by_tensor.__getitem__, default=None)
        if worst and worst not in job.workload.source.outputs and not job.workload.has_own_metric:
            yield (
                f"The SQNR of {name}, {by_tensor[worst]:.1f} dB, is that of the inner tensor "
                f"'{worst}'. A final activation or selection can hide its error from the outputs."
            )
        if Stream.name in (uses := model.fidelity.sqnr_db_by_use):
            yield (
                f"{name} was also judged as a stream, fed its own state ({pairs}): "
                f"{uses[Stream.name]:.1f} dB, against {uses[Driver.name]:.1f} dB sample by sample. "
                "The worse figure counts."
            )
