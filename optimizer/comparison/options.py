"""The options that a comparison refuses. Pydantic only, so that the API can refuse them too."""

from fusewright.optimizer import artifacts
from fusewright.optimizer.errors import InvalidOptionsError
from fusewright.optimizer.options import Options


def check_comparison_options(options: Options) -> None:
    if options.gate.baseline_job is not None:
        raise InvalidOptionsError(
            "A comparison's baseline is its first model. Leave gate.baseline_job out; "
            "gate.max_regression_pct then limits how much slower the second may be."
        )
    if options.gate.artifact != artifacts.MODEL:
        raise InvalidOptionsError(
            "A comparison's gate always judges the second model. Leave gate.artifact out."
        )
    if options.platforms:
        raise InvalidOptionsError("A comparison delivers no library. Leave 'platforms' out.")
    if options.point:
        raise InvalidOptionsError("A comparison has no frontier. Leave 'point' out.")
    if options.target != "cpu":
        raise InvalidOptionsError(
            "A comparison runs both models in ONNX Runtime on this CPU. Leave 'target' out."
        )
