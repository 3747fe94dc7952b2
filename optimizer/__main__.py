"""`python -m fusewright.optimizer`: a job's child process. People want `fusewright optimize`."""

import gc
import os
import sys
from collections.abc import Callable

from fusewright import optimizer
from fusewright.optimizer.process.child import main


def _load_pipeline() -> Callable[..., object]:
    """The imports make only objects that stay, so collecting among them is wasted time."""
    gc.disable()
    try:
        return optimizer.optimize
    finally:
        gc.freeze()
        gc.enable()


if __name__ == "__main__":
    status = main(_load_pipeline)
    sys.stdout.flush()
    # All is written, and a small job would spend a tenth of its time on an orderly exit.
    os._exit(status)
