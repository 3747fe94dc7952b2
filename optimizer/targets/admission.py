"""Whether a job can be done for its target on this machine, settled before any slow work."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from fusewright.optimizer.errors import InvalidOptionsError, UnsupportedModelError
from fusewright.optimizer.runtimes import releases
from fusewright.optimizer.runtimes.runtime import CPU, Runtime
from fusewright.optimizer.runtimes.session import Feed, RuntimeRefusalError
from fusewright.optimizer.targets.target import Target
from fusewright.optimizer.workload.model import SourceModel

_REMEDY = "Send the model in float, made of standard ops, or use the target 'cpu'."
_INLINING = (
    "It has local functions: run a job with precision 'fp32' and the target 'cpu', which inlines "
    "them, and send its model.fused.onnx."
)


def for_this_release(target: Target) -> Target:
    """Without the forms that this ONNX Runtime cannot load, or runs badly."""
    if not target.rules.runtime_ops:
        return target
    release = releases.running_release()
    rules = replace(
        target.rules,
        eight_bit_blocks=release >= releases.EIGHT_BIT_BLOCKS,
        fuses_stored_bytes=release >= releases.FUSES_STORED_BYTES,
    )
    return replace(target, rules=rules)


def choose_runtime(target: Target, real_hardware: bool) -> Runtime:
    if runtime := target.find_runtime():
        return runtime
    obstacle = target.find_obstacle()
    if real_hardware:
        raise InvalidOptionsError(
            f"real_hardware is set, but the target '{target.name}' needs {target.needs}, which "
            f"this machine lacks. {obstacle and f'{obstacle} '}Run the job where that is at hand, "
            "or leave real_hardware out to have a stand-in judge its accuracy."
        )
    return replace(target.stand_in, obstacle=obstacle)


def check_loadable(model: ir.Model, file_name: str, target: Target) -> None:
    if broken := target.obstacles(model):
        raise UnsupportedModelError(
            f"The target '{target.name}' cannot load {file_name}: {broken[0]}. {_REMEDY}"
        )


def check_model_fits(
    source: SourceModel, target: Target, runtime: Runtime, feeds: Sequence[Feed]
) -> None:
    """The original is the baseline and the last resort, so the target must be able to run it."""
    check_loadable(source.model, source.file_name, target)
    if runtime is CPU:
        return  # Intake has tried that one.
    try:
        session = runtime.open(source.path)
        for feed in feeds:
            session.run(feed, source.outputs)
    except RuntimeRefusalError as error:
        remedy = _INLINING if source.model.functions else _REMEDY
        raise UnsupportedModelError(
            f"{source.file_name} does not run in {runtime.describe()}: "
            f"{str(error).rstrip('.')}. {remedy}"
        ) from None
