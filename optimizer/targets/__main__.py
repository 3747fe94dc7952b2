"""Prints this machine's CPU, and the targets that it can run without a stand-in, as JSON."""

import json
import sys
from contextlib import redirect_stdout

from fusewright.optimizer.runtimes.environment import cpu_name
from fusewright.optimizer.targets.catalogue import TARGETS

# ONNX Runtime prints its complaints about a provider.
with redirect_stdout(sys.stderr):
    runnable = [name for name, target in TARGETS.items() if target.find_runtime()]
print(json.dumps({"cpu": cpu_name(), "targets": runnable}))
