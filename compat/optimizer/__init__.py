"""The first release's name for `fusewright.optimizer`. New programs import `fusewright`."""

from typing import TYPE_CHECKING

from fusewright import _aliases
from fusewright import optimizer as _library

__all__ = [
    "CustomMetric",
    "ErrorCode",
    "OptimizerError",
    "Options",
    "Report",
    "compare",
    "optimize",
]

if TYPE_CHECKING:
    from fusewright.optimizer import (
        CustomMetric,
        ErrorCode,
        OptimizerError,
        Options,
        Report,
        compare,
        optimize,
    )
else:

    def __getattr__(name):
        return getattr(_library, name)


_aliases.forward(
    {
        "optimizer": "fusewright.optimizer",
        # Modules that the release's docs name, and that have moved since.
        "optimizer.measure.duel": "fusewright.optimizer.measure.slowdown",
        "optimizer.render": "fusewright.optimizer.reporting.render",
    },
    renamed={
        "optimizer.measure.duel": {"duel": "time_pair"},
        "optimizer.quantization.rules": {"Layout": "PairLayout"},
    },
)
